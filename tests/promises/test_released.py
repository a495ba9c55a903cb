"""Today's code beside the release: the same cells, the same bits, and its home keeps working."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from flray import registry
from tests.end_to_end.support import LIGHT, Command, Gate, steps_of, store_of, wait_for
from tests.promises.released import record

RELEASE = "fca9bca"
ROOT = Path(__file__).parents[2]
PINNED_IDS = json.loads((record.HERE / "ids.json").read_text())
CORRECTED = {"adaptive-audit"}
NOISY = {"ckks"}
LOGGED_ONLY = {"norm", "cosine", "alignment", "claimed_norm", "claimed_cosine"}


@pytest.fixture(scope="module")
def cells():
    return record.pinned_cells()


def test_a_released_cell_keeps_its_id_unless_its_result_was_corrected(cells):
    assert {name for name, id in PINNED_IDS.items() if cells[name].id != id} == CORRECTED


@pytest.mark.parametrize("kind", ["attack", "defense", "step", "encryption"])
def test_the_pinned_cells_cover_the_released_components(cells, kind):
    base = registry.base_class(kind)
    used = {
        c.name for cell in cells.values() for c in cell.config.components() if isinstance(c, base)
    }
    assert len(used - {""}) == {"attack": 21, "defense": 17, "step": 3, "encryption": 4}[kind]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A checkout of the release."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy's history lacks {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    assert python_in(folder, "-c", "import flray; print(flray.__file__)").startswith(str(folder))
    return folder


def python_in(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=checkout, env=environment, text=True
    )


def is_kept(key, then, now):
    if key == "attackers/loss" or (key == "loss" and now.get("malicious")):
        return now.get(key) is None or is_within(then, now[key])  # an attacker may not train
    if key.rpartition("/")[2] in LOGGED_ONLY:
        return now[key] == pytest.approx(then, rel=1e-4, abs=1e-5, nan_ok=True)
    return key in now and is_within(then, now[key])


def is_within(then, now):
    """A later release may record more, and round what only the log reads otherwise."""
    if isinstance(then, dict):
        return all(is_kept(key, value, now) for key, value in then.items())
    if isinstance(then, list):
        return len(then) == len(now) and all(map(is_within, then, now))
    return repr(then) == repr(now)


@pytest.mark.slow
def test_every_round_of_a_released_cell_is_the_same_to_the_bit(release):
    """Bits depend on the processor, so both sides are computed here."""
    then, now = (json.loads(python_in(each, record.__file__)) for each in (release, ROOT))
    assert {name: cell["id"] for name, cell in then.items()} == PINNED_IDS
    differing = {name for name in then if not is_within(then[name], now[name])}
    assert differing == CORRECTED | NOISY
    for name in NOISY:
        losses = [side[name]["rounds"][-1]["metrics"]["loss"] for side in (then, now)]
        assert losses[0] == pytest.approx(losses[1], abs=1e-4)


@pytest.mark.slow
def test_a_released_home_skips_its_finished_cells_and_resumes_the_broken_one(release, tmp_path):
    gate = Gate(tmp_path, at=6, pause=0.7)
    values = {"rounds": 7, "clients": {"count": 8, "malicious": 0.25}, "defense": "foolsgold"}
    job = LIGHT | values | {"grid": {"attack": ["none", "mimic", gate.attack]}}
    broken = Command(tmp_path, job, cwd=release)
    gate.wait()
    wait_for(lambda: len(list((tmp_path / "home").glob("spool/*/*.json"))) == 2)
    broken.process.kill()
    gate.open()

    today = Command(tmp_path, job)
    results, log = today.results(), today.log.read_text()
    assert (log.count("already finished"), log.count("resuming after round")) == (2, 1)
    assert steps_of(store_of(tmp_path / "home"), results[2]["run_id"]) == [*range(1, 8)]
    undisturbed = Command(tmp_path, job, "--fresh", cwd=release).results()
    assert [r["model_sha256"] for r in results] == [r["model_sha256"] for r in undisturbed]


@pytest.mark.slow
@pytest.mark.parametrize("example", ["my_attack", "my_defense", "my_model"])
def test_a_released_example_runs_unedited(release, example):
    arguments = ["-m", "flray", "run", release / "examples" / f"{example}.yaml", "--json", "seed=0"]
    results = json.loads(python_in(ROOT, *arguments))
    assert {result["status"] for result in results} == {"finished"}
    assert results[0]["metrics"]["accuracy"] > 0.85
