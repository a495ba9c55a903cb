"""From a real store to a file, and through `flray verify`."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import flray
from flray.errors import InputError
from flray.sharing.confidential import Confidential, check_file_name, public_value, with_short_paths
from flray.sharing.stored import differences
from flray.tracking.store import open_store
from tests.local import SMALL
from tests.sharing.support import QUICK, command, entries_of, write_project, zipped
from tests.tracking.tracked import grid_of, released_home, track, tracker_of


@pytest.fixture(autouse=True)
def _in_a_home_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("flray.tracking.tracker.log_report", lambda *_: None)
    monkeypatch.setattr("flray.report.files.as_png", lambda *_: b"")
    monkeypatch.chdir(tmp_path)


def exported(name, *flags):
    assert command("export", name, "--out", "study.zip", *flags).exit_code == 0
    return entries_of("study.zip")


def verified(*flags, file="study.zip", status=0):
    done = command("verify", file, *flags)
    assert done.exit_code == status, done.output
    return done.output


@pytest.mark.slow
def test_a_plugin_and_a_table_get_to_another_machine(tmp_path, monkeypatch):
    job = write_project(project := tmp_path / "alice" / "project")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "correct-horse")
    flray.run(job | {"name": "mine", "grid": {"defense": [job["defense"], "bulyan"]}})
    (project / "tilt.txt").write_text("0.6")
    with pytest.raises(InputError, match="this has changed: tilt.txt"):
        exported("mine")
    (project / "tilt.txt").write_text("0.5")
    project.rename(tmp_path / "relocated")
    entries = exported("mine", "--files", "relocated", "--no-data")
    everything = repr(entries)
    assert not any(word in everything for word in (str(tmp_path), "alice", "relocated", "horse"))
    assert not any(name.endswith("rows.csv") for name in entries)
    (tmp_path / "relocated" / "rows.csv").rename(tmp_path / "my copy")
    shutil.rmtree(tmp_path / "relocated")
    assert "Say with --data where your copy of rows.csv" in verified("--trust", status=2)
    assert "add --trust" in verified("--data", "my copy", status=2)
    told = verified("--trust", "--data", "my copy")
    assert "agrees, on 2 cells (the bits agree: 1; no result, as in the file: 1)" in told
    assert "NOT confirmed" not in told
    page = entries | {"report/table.md": entries["report/table.md"] + b"Tilted wins."}
    told = verified("--trust", "--data", "my copy", file=zipped("a.zip", page), status=1)
    assert "report/table.md is not the report" in told


@pytest.mark.slow
def test_a_forgery_with_new_sums_and_no_report_differs(tmp_path):
    flray.run(write_project(tmp_path / "project") | {"name": "mine", "defense": "median"})
    entries = {k: v for k, v in exported("mine").items() if not k.startswith("report/")}
    study = json.loads(entries["study.json"])
    study["cells"][0]["expected"]["summary"]["accuracy"] += 0.004
    config, rows = "files/job/cell-1.yaml", "files/data-0/rows.csv"
    for change in (
        {"study.json": json.dumps(study)},
        {config: entries[config].replace(b'"batch_size": 32', b'"batch_size": 31')},
        {rows: entries[rows].replace(b"yes", b"no", 1)},
    ):
        assert entries | change != entries
        assert "same processor" in verified(file=zipped("a.zip", entries | change), status=1)


@pytest.mark.slow
def test_the_files_of_a_plugin_that_declares_none_are_watched_too(tmp_path):
    job = write_project(project := tmp_path / "project", declaration="")
    flray.run(job | {"name": "mine"})
    assert any(name.endswith("/tilt.txt") for name in exported("mine"))
    assert "the bits agree: 1" in verified("--trust")
    for name, told in (("rule.py", "rule.py"), ("tilt.txt", "tilt.txt"), ("rows.csv", "the data")):
        before = (project / name).read_text()
        (project / name).write_text(before + ("1,2,3,no\n" if name == "rows.csv" else "1"))
        with pytest.raises(InputError, match=f"has changed: .*{told}"):
            exported("mine")
        (project / name).write_text(before)


@pytest.mark.slow
def test_tuned_values_cases_and_grids_that_were_run_earlier():
    job = SMALL | {"name": "s", "rounds": 1, "tracking": QUICK, "tuning": {"trials": 2}}
    job["data"] = SMALL["data"] | {"holdout": 200}
    cases = [{"as": "tuned", "training.lr": {"tune": [0.01, 1]}}, {"rounds": 2}]
    tuned, _ = flray.run(job | {"grid": {"case": cases}})
    flray.run(job, ["seed=5"])
    assert len(json.loads(exported("s")["study.json"])["cells"]) == 1
    cell, _ = json.loads(exported("s", "--grid", 1)["study.json"])["cells"]
    assert cell["tuned"][0]["value"] == tuned.tuned["training.lr"]
    assert "Tuning" not in (told := verified()) and "the bits agree: 2" in told
    assert "a sample of 1 of its 2 cells (the bits agree: 1)" in verified("--sample", 1)


@pytest.mark.slow
def test_secret_noise_goes_by_its_spread_and_what_starts_from_it_by_its_bits():
    cases = [
        {"as": "private", "privacy": {"name": "central", "noise": 0.05}},
        {"as": "then", "init": {"cell": "private"}},
    ]
    flray.run(SMALL | {"name": "s", "tracking": {"save_pictures": False}, "grid": {"case": cases}})
    assert any(name.endswith(".safetensors") for name in exported("s"))
    assert "(the bits agree: 1; within the spread: 1)" in verified()


@pytest.mark.slow
def test_of_a_folder_only_what_was_read_goes_in(tmp_path):
    for number in range(40):
        (folder := tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(255, size=(8, 8), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    (tmp_path / "images" / ".env").write_text("TOKEN=abc")
    data = {"name": "image_folder", "path": "images"}
    flray.run(SMALL | {"name": "s", "data": data, "clients": {"count": 2}, "tracking": QUICK})
    assert sum(name.startswith("files/data") for name in exported("s")) == 40
    exported("s", "--no-data")
    (tmp_path / "images").rename(tmp_path / "theirs")
    assert "the bits agree: 1" in verified("--data", "theirs")


@pytest.mark.slow
def test_another_processor_is_within_the_spread(tmp_path):
    job = SMALL | {"name": "s", "model": "cnn", "training": {"optimizer": "adam"}}
    flray.run(job | {"tracking": QUICK, "grid": {"seed": [0, 1]}})
    exported("s")
    (user := tmp_path / "user").mkdir()
    other = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    other |= {"ATEN_CPU_CAPABILITY": "default", "HOME": str(user)}
    words = [sys.executable, "-m", "flray", "verify", "study.zip", "--out", "work"]
    told = subprocess.check_output(words, env=other, text=True)
    assert "within the spread: 2" in told and "NOT confirmed" not in told
    assert (tmp_path / "work" / "verified" / "report.html").is_file()
    assert not any(user.iterdir())


def test_a_grid_of_the_release(tmp_path):
    released_home(tmp_path / "home")
    exported("released")
    assert "agrees, on 3 cells" in verified()


@pytest.mark.slow
def test_what_the_store_cannot_give_is_refused(tmp_path):
    class Mean(flray.Rule):
        def aggregate(self, updates, context):
            return updates.mean(0)

    store = open_store(tmp_path / "home")
    track(store, grid_of("live", defense=Mean, tracking=QUICK))
    track(store, grid_of("broken"), fails=lambda _: True)
    with pytest.raises(InputError, match="no cell of 'broken' has finished"):
        exported("broken")
    with tracker_of(store, grid_of("begun")), pytest.raises(InputError, match="have not ended"):
        exported("begun")
    with pytest.raises(InputError, match="as an object"):
        exported("live")
    with pytest.raises(InputError, match="ends in .zip"):
        command("export", "live", "--out", "rows.csv")


def test_a_moved_file_is_no_change_and_two_swapped_ones_are():
    then = {"/old/a": "1", "b": "2", "c": "3"}
    assert not differences(then, {"/new/a": "1", "b": "2", "c": "3"})
    assert differences(then, then | {"b": "3", "c": "2"}) == ["b", "c"]
    assert differences(then, then | {"d": "4"}) == ["d"]


def test_secrets_and_paths_are_found(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:tr0ub%40dor@db/flray")
    hidden, file = Confidential([tmp_path / "a b"]), tmp_path / "rule.py"
    for text in ("tr0ub@dor", f"{tmp_path}/a b/t.csv", "api_key = 'abcd1234'", "s3://a:b@c"):
        file.write_text(f"x = {text}")
        with pytest.raises(InputError, match="is for other people"):
            hidden.check(file, "rule.py")
    file.write_text("tokenizer = 'subwords'; pad_token = '<|pad|>'; x = a / b; '/dev/null'")
    hidden.check(file, "rule.py")
    told = hidden.prose(f"no '{tmp_path}/a b/t.csv' in /opt/x/y.py at 1/2/3, tr0ub@dor")
    assert told == "no 't.csv' in y.py at 1/2/3, ..."
    check_file_name("data-0/images/password/1.png", "")
    for name in (".env", "plugin-1/hf_token.txt", "data-0/tables/.git/config"):
        with pytest.raises(InputError, match="holds secrets"):
            check_file_name(name, name)
    labels = [{"data.path": "/u/me/a/x.csv"}, {"data.path": "/u/me/b/x.csv", "d": ["/u/r.py:R"]}]
    assert with_short_paths(labels) == [
        {"data.path": "a/x.csv"},
        {"data.path": "b/x.csv", "d": ["r.py:R"]},
    ]
    for name, value, kept in (("SCALE", "0.5", "0.5"), ("MODE", "abc", None), ("A_KEY", "1", None)):
        monkeypatch.setenv(name, value)
        assert public_value(name) == kept
