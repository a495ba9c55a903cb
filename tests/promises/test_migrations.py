"""What the first release stored, and the cells that either release left unfinished.

Each sample is a home after `flray run job.yaml`, with the rows of its database as SQL and without
its pictures and tables. The `interrupted` ones were killed in their first rounds.
"""

import json
import logging
import shutil
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock

import flray
from flray import migrations
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.report.files import write_report
from flray.tasks.scores import CLASSIFICATION
from flray.tracking import schema
from flray.tracking.history import newest_grid
from flray.tracking.store import open_store, quiet_mlflow
from flray.tracking.stored_models import weights_of_run
from flray.tracking.summary import late_mean
from tests.local import simulation_of
from tests.tracking.tracked import stored_home, track, tracker_of, without_pictures

HERE = Path(__file__).parent
FIRST = HERE / "store-fca9bca"
PRINTED = json.loads((FIRST / "job-results.json").read_text())
SHORT = ["rounds=2", "training={steps: 1}"]
both_releases = pytest.mark.parametrize("release", ["fca9bca", "b514fda"])


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path))
    without_pictures(monkeypatch)
    with quiet_mlflow():
        yield lambda sample: open_store(stored_home(sample, tmp_path))


def statuses(store):
    return [run.info.status for run in store.every_run(store.newest_experiment().experiment_id)]


def test_the_first_releases_runs_load_and_report_as_what_they_were(opened, tmp_path):
    store, loaded = opened(FIRST), flray.load("released")
    for result, printed in zip(loaded, PRINTED, strict=True):
        assert printed["metrics"].items() <= result.metrics.items()
        assert all(getattr(result, key) == printed[key] for key in printed.keys() - {"metrics"})
    curves = loaded.curves("loss")
    assert list(curves[curves["round"] == 2].value) == [each["metrics"]["loss"] for each in PRINTED]
    history = newest_grid(store, "released")
    page = write_report(history, tmp_path / "report").read_text()
    assert "2 of its cells ran on an earlier flray" in page
    had = ("attack.mode", "defense.trust_counts", "clients.malicious")
    assert [history.runs[1].settings[key] for key in had] == ["random", "true", "0.333"]


def test_the_first_releases_config_and_model_give_its_scores(opened):
    opened(FIRST)
    run_id, logged = PRINTED[1]["run_id"], PRINTED[1]["metrics"]["loss"]

    def last_loss(*overrides):
        job = load_job(FIRST / "artifacts" / run_id / "artifacts" / "config.yaml", overrides)
        (cell,) = prepare(job, weights_of_run).cells
        *_, last = simulation_of(Setup.of(cell.config, cell.dataset)).run()
        return last.record["metrics"]["loss"]

    # Its two rounds moved the loss by far more than this.
    assert last_loss() == pytest.approx(logged, abs=1e-6)
    standing_still = ("rounds=1", "training.lr=1e-12")
    assert last_loss(f"init.run={run_id}", *standing_still) == pytest.approx(logged, abs=1e-6)
    assert last_loss(*standing_still) != pytest.approx(logged, abs=1e-5)


@both_releases
def test_an_interrupted_cell_says_once_why_it_starts_again(opened, release, tmp_path, caplog):
    store = opened(sample := HERE / f"interrupted-{release}")
    (spool,) = {path.parent for path in tmp_path.glob("spool/*/*/checkpoint-*")}
    assert statuses(store) == ["RUNNING"] * 2
    assert not flray.load("interrupted")
    grid = prepare(load_job(sample / "job.yaml"))
    with caplog.at_level(logging.WARNING, "flray"):
        with tracker_of(store, grid) as tracker:
            assert tracker.claim(grid.cells[0]).spool.rewind() is None
            tracker._uploader.stop()
        track(store, prepare(load_job(sample / "job.yaml", SHORT)))
    (said,) = [line for line in caplog.messages if "cannot resume" in line]
    assert said.startswith("seed=0: cannot resume, and starts again from round 1")
    assert "an earlier flray" in said
    assert str(spool) in said
    assert "RUNNING" not in statuses(store)
    assert statuses(store)[-2:] == ["KILLED"] * 2


@both_releases
def test_one_that_another_machine_began_does_not_show_as_running_for_ever(
    opened, release, tmp_path
):
    store = opened(sample := HERE / f"interrupted-{release}")
    shutil.rmtree(tmp_path / "spool")
    track(store, prepare(load_job(sample / "job.yaml", SHORT)))
    assert statuses(store) == ["FINISHED"] * 2 + ["KILLED"] * 2


def test_one_that_an_earlier_flray_is_still_running_is_left_alone(opened, tmp_path):
    store = opened(sample := HERE / "interrupted-b514fda")
    cell, grid = (FileLock(path.with_suffix(".lock")) for path in tmp_path.glob("spool/*/*.owned"))
    with cell, grid:
        track(store, prepare(load_job(sample / "job.yaml", SHORT)))
    assert statuses(store) == ["FINISHED"] * 2 + ["RUNNING"] * 2
    assert not any(schema.NOT_RESUMED in run.data.tags for run in store.every_run("1"))


def test_an_earlier_summary_gains_its_missing_scores_and_forgets_its_skipped_rounds():
    series = {
        "holdout_accuracy": {8: 0.1, 9: 0.5, 10: 0.7},
        "skipped": {1: 1, 2: 0},
        "honest/present": {1: 4, 2: 4},
        "honest/accepted": {1: 0, 2: 3},
    }
    totals = migrations.upgraded_totals(
        {"skipped_rounds": 1, "honest_rejected": 5 / 8},
        ["holdout_accuracy"],
        lambda name: series.get(name, {}),
        partial(late_mean, CLASSIFICATION, 10),
    )
    assert totals == {"skipped_rounds": 1, "holdout_accuracy": 0.6, "honest_rejected": 0.25}
