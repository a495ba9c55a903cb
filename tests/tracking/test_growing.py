"""A study that grows, through the scheduler and a real store. It is too short to start Ray."""

import csv
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import flray
from flray.cli import app
from flray.config.job import load_job
from flray.environment import environment
from flray.grid.cells import prepare
from flray.tracking import schema, stored_models
from tests.end_to_end.support import LIGHT, store_of

STUDY = LIGHT | {
    "name": "growing-study",
    "clients": {"count": 6, "malicious": 0.3},
    "evaluation": {"every": 2},
    "tracking": {"save_model": False, "save_updates": [1]},
    "grid": {"attack": ["none", {"name": "neurotoxin", "size": 2, "start": 3, "as": "Neuro"}]},
}


class Said(logging.Handler):
    def __init__(self):
        super().__init__()
        self.text = ""

    def emit(self, record):
        self.text += record.getMessage() + "\n"


def run(values, *overrides, **options):
    """The results, and what was said on the way."""
    logging.getLogger("flray").addHandler(said := Said())
    try:
        return flray.run(values, overrides, **options), said.text
    finally:
        logging.getLogger("flray").removeHandler(said)


def table(results):
    curves = results.curves()
    return curves[~curves.metric.str.startswith("seconds/")].to_dict("records")


@pytest.fixture(scope="module")
def study():
    """Three rounds, and then four."""
    (shorter, first), (longer, second) = run(STUDY), run(STUDY, "rounds=4")
    return SimpleNamespace(shorter=shorter, longer=longer, said=first + second)


@pytest.mark.slow
def test_shared_and_continued_rounds_are_those_of_a_debugged_run(study):
    assert study.said.count("leaving the rounds that it shares after round 2") == 1
    assert study.said.count("going on from its shorter run after round 3") == 2
    for stored, rounds in ((study.shorter, 3), (study.longer, 4)):
        alone, _ = run(STUDY, f"rounds={rounds}", debug=True)
        assert [(r.model_sha256, r.metrics, r.flags) for r in stored] == [
            (r.model_sha256, r.metrics, r.flags) for r in alone
        ]
        assert table(stored) == table(alone)


def test_a_continued_cell_is_a_run_of_its_own_with_all_its_files(study):
    store, (_, shorter), (_, longer) = store_of(), study.shorter, study.longer
    assert store.client.get_run(longer.run_id).data.tags[schema.CONTINUES] == shorter.run_id
    assert store.artifacts(longer.run_id, "updates") == {"updates/round-1.safetensors"}
    assert not list(store.home.glob("spool/*/*.scratch/*"))


def test_load_gives_both_grids_or_the_newest(study):
    assert flray.load(STUDY["name"], newest=True) == study.longer
    frame = flray.load(STUDY["name"], uri=flray.tracking_uri()).to_frame()
    assert frame[["attack", "rounds", "seed"]].to_numpy().tolist() == [
        [attack, rounds, 0] for rounds in (3, 4) for attack in ("none", "Neuro")
    ]
    expected = [each.metrics["holdout_accuracy"] for each in study.shorter + study.longer]
    assert frame.holdout_accuracy.tolist() == expected
    curves = study.longer.curves("success_rate")
    assert curves[["attack", "round"]].to_numpy().tolist() == [["Neuro", 2], ["Neuro", 4]]
    with pytest.raises(flray.InputError, match="Did you mean 'accuracy'"):
        study.longer.curves("acuracy")


def test_a_report_names_the_grids_that_it_leaves_out(study, tmp_path, monkeypatch):
    monkeypatch.setattr("flray.report.files._write_pdfs", lambda *_: ())  # test_files has those
    command = ["report", STUDY["name"], "--out", str(tmp_path)]
    assert "2 more finished cells" in CliRunner().invoke(app, command).stderr
    assert CliRunner().invoke(app, [*command, "--all"]).stderr.endswith("\nIt merges 2 grids.\n")
    lines = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert [(line["run_id"], float(line["accuracy"])) for line in lines] == [
        (each.run_id, each.metrics["accuracy"]) for each in study.shorter + study.longer
    ]
    assert "Holdout accuracy" in (tmp_path / "table.tex").read_text()


def test_the_parent_says_what_the_grid_is(study):
    client = store_of().client
    parent = client.get_run(client.get_run(study.longer[0].run_id).data.tags[schema.PARENT])
    params = parent.data.params
    assert (params["grid.attack"], params["rounds"], "attack" in params) == (
        "none, Neuro",
        "4",
        False,
    )
    assert f"{parent.info.run_id}/artifacts/report/report.html" in parent.data.tags[schema.NOTE]


@pytest.mark.slow
def test_a_finished_cell_runs_again_only_for_updates_that_it_lacks():
    values = LIGHT | {"name": "updates-later"}
    (first,), _ = run(values)
    (second,), said = run(values, "tracking.save_updates=2")
    assert "runs again, to save the updates of round 2" in said
    assert (second.model_sha256, second.run_id != first.run_id) == (first.model_sha256, True)
    assert run(values, "tracking.save_updates=2")[0] == [second]


@pytest.mark.slow
def test_a_grid_of_rounds_trains_each_round_once_in_any_order():
    _, said = run(LIGHT | {"name": "by-rounds", "grid": {"rounds": [3, 1, 2]}})
    assert "rounds=2: going on from its shorter run after round 1" in said
    assert "rounds=3: going on from its shorter run after round 2" in said


@pytest.mark.slow
def test_init_from_a_run_of_today_or_of_the_first_release(study, tmp_path):
    with pytest.raises(flray.InputError, match="init: .* kept no model"):
        run(LIGHT, f"init.run={study.shorter[0].run_id}")
    with environment({"FLRAY_HOME": str(tmp_path)}):
        values = LIGHT | {"model": "cnn", "data": LIGHT["data"] | {"normalize": True}}
        (donor,), _ = run(values, "tracking.save_model=true")
        store = store_of()
        assert schema.LOGGED_MODELS in store.client.get_run(donor.run_id).data.tags
        job, digests = load_job(values | {"init": {"run": donor.run_id}}), []
        for _ in range(2):
            digests.append(prepare(job, stored_models.weights_of_run).cells[0].config.init.digest)
            shutil.rmtree(tmp_path / "models")
            for path in tmp_path.rglob(schema.WEIGHTS):
                path.unlink()
        assert digests == [donor.model_sha256] * 2

        (heir,), _ = run(values, f"init.run={donor.run_id}", "tracking.save_updates=1")
        path = store.client.download_artifacts(heir.run_id, "updates", str(tmp_path))
        first = safetensors.numpy.load_file(next(Path(path).iterdir()))["model"]
        weights = prepare(job, stored_models.weights_of_run).cells[0].config.init.weights
        assert np.array_equal(first, np.frombuffer(weights, np.float32))
        with pytest.raises(flray.InputError, match="cannot find the run"):
            run(values, "init.run=abc")
