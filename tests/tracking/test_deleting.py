"""Runs, parents and experiments that the user deletes in MLflow."""

import re
import subprocess
import time

import pytest

import flray
from flray.cell.setup import Setup
from flray.errors import InputError, StorageError
from flray.report.files import write_report
from flray.tracking import schema
from flray.tracking.history import newest_grid
from flray.tracking.store import open_store, quiet_mlflow
from tests.local import simulation_of
from tests.tracking.tracked import grid_of, released_home, tracker_of, without_pictures

PARENT = "7dc4e6d01e8546c4bb6ef90c41f98cc4"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("FLRAY_HOME", str(home := released_home(tmp_path / "it's 100%?")))
    without_pictures(monkeypatch)
    with quiet_mlflow():
        yield open_store(home)


def purge(store, run_id):
    """As `mlflow gc` does."""
    store.files(run_id).delete_artifacts()
    store.client._tracking_client.store._hard_delete_run(run_id)


def run_with_an_interruption(store, interrupt):
    grid = grid_of("running", rounds=3)
    (cell,) = grid.cells
    with tracker_of(store, grid) as tracker:
        upload = tracker.claim(cell)
        upload.spool.rewind()
        setup = Setup.of(cell.config, cell.dataset)
        first, *later = simulation_of(setup).run()
        upload.commit([first.record], first.checkpoint)
        while not (upload.run_id and store.series(upload.run_id, schema.ROUND_SECONDS)):
            tracker.raise_if_broken()
            time.sleep(0.05)
        interrupt(upload.run_id, tracker.parent_id)
        upload.commit([step.record for step in later], later[-1].checkpoint)
        upload.end("finished")
        return tracker.finish()


@pytest.mark.usefixtures("checkpoint_every_round")
def test_a_cell_outlives_its_run_and_its_parent(store):
    def delete(*run_ids):
        for run_id in run_ids:
            store.client.delete_run(run_id)

    (result,) = run_with_an_interruption(store, delete)
    assert list(store.series(result.run_id, "loss")) == [1, 2, 3]
    assert {"config.yaml", schema.STATE} <= store.artifacts(result.run_id)
    assert flray.load("running") == [result]


@pytest.mark.usefixtures("checkpoint_every_round")
def test_a_grid_whose_experiment_is_deleted_says_how_to_go_on(store):
    def delete(run_id, _):
        store.client.delete_experiment(store.client.get_run(run_id).info.experiment_id)

    with pytest.raises(StorageError, match="experiments restore"):
        run_with_an_interruption(store, delete)
    assert list(store.home.glob("spool/*/*/checkpoint-*"))


def test_a_deleted_parent_hides_no_cell(store, tmp_path):
    before = flray.load("released")
    store.client.delete_run(PARENT)
    assert flray.load("released") == flray.load("released", newest=True) == before
    store.client.delete_run(before[1].run_id)
    assert flray.load("released") == [before[0], before[2]]
    purge(store, PARENT)
    found = {each.cell["attack"]: (each.run_id, each.metrics) for each in flray.load("released")}
    assert found == {each.cell["attack"]: (each.run_id, each.metrics) for each in before[::2]}
    page = write_report(newest_grid(store, "released"), tmp_path / "report").read_text()
    assert "Attack success rate" in page


def test_a_grid_that_is_deleted_with_its_cells_is_gone(store):
    for run in list(store.runs("1")):
        store.client.delete_run(run.info.run_id)
    with pytest.raises(InputError, match="holds no grid"):
        flray.load("released")


@pytest.mark.slow
def test_the_printed_command_restores_an_experiment(store, tmp_path):
    store.client.delete_experiment("1")
    with pytest.raises(InputError) as of_a_run:
        store.experiment("released")
    with pytest.raises(InputError) as of_load:
        flray.load("released")
    (command,) = {re.search("`(.*)`", str(each.value))[1] for each in (of_a_run, of_load)}
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert len(flray.load("released")) == 3
