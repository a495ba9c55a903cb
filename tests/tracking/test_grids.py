"""Several grids of one experiment that share cells."""

import json
import logging
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

import flray
from flray.cli import app
from flray.errors import InputError
from flray.service.mlflow_server import mlflow_server
from flray.service.processes import listening
from flray.tracking import schema, views
from flray.tracking.grids import contents_of, numbered
from flray.tracking.history import read_experiments
from flray.tracking.store import open_store, quiet_mlflow
from flray.tracking.unchanged import unchanged_results
from tests.tracking.tracked import (
    grid_of,
    released_home,
    run_cells,
    track,
    tracker_of,
    without_pictures,
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return released_home(tmp_path_factory.mktemp("home"))


@pytest.fixture
def store(home, monkeypatch):
    monkeypatch.setenv("FLRAY_HOME", str(home))
    monkeypatch.setattr("flray.tracking.uploader.PAUSE_SECONDS", 0.01)
    without_pictures(monkeypatch)
    with quiet_mlflow():
        yield open_store(home)


class Study:
    """An experiment whose grids differ in their defences, as MLflow's own client sees it."""

    def __init__(self, store, name):
        self.store, self.name = store, name
        self.experiment_id = store.experiment(name).experiment_id

    def grid(self, *defenses):
        return grid_of(self.name, rounds=1, grid={"defense": list(defenses)})

    def run(self, *defenses, **options):
        """The parent's id, and its cells' runs."""
        parent, results = track(self.store, self.grid(*defenses), **options)
        return parent, [result.run_id for result in results]

    def search(self, query=""):
        return self.store.client.search_runs([self.experiment_id], query)

    def assert_whole(self, parent, run_ids):
        """Its count, its children, its saved view and its report all have just these runs."""
        stored = self.store.client.get_run(parent).data
        assert stored.params["cells"] == str(len(run_ids))
        children = self.search(f"tags.`{schema.PARENT}` = '{parent}'")
        listed = [run.data.tags.get(schema.LINK, run.info.run_id) for run in children]
        assert sorted(listed) == sorted(run_ids)
        saved = self.store.experiment(self.name).tags[views.PREFIX + views.key_of(parent)]
        charted = self.search(json.loads(saved)["searchFilter"])
        assert sorted(run.info.run_id for run in charted) == sorted(run_ids)
        number = int(stored.tags[schema.GRID_NUMBER])
        assert [result.run_id for result in flray.load(self.name, grid=number)] == run_ids


@pytest.fixture
def study(store, request):
    return Study(store, request.node.name)


def share_a_cell(study):
    first, second = study.run("fedavg", "median"), study.run("median", "geometric_median")
    assert first[1][1] == second[1][0]
    for each in (first, second):
        study.assert_whole(*each)
    assert len(flray.load(study.name)) == len(study.search("metrics.accuracy >= 0")) == 3
    return first, second


def test_grids_that_share_a_cell_stay_whole_however_often_they_run(study, caplog):
    with caplog.at_level(logging.INFO, "flray"):
        first, second = share_a_cell(study)
    links = [line for line in caplog.messages if line.startswith(views.WATCH)]
    assert first[0] in links[0] and second[0] in links[1]
    assert study.run("fedavg", "median") == first
    assert study.run("median", "geometric_median") == second
    for each in (first, second):
        study.assert_whole(*each)
    names = [study.store.client.get_run(parent).info.run_name for parent, _ in (first, second)]
    assert names == [f"#{number} {study.name} (defense)" for number in (1, 2)]


@pytest.mark.slow
def test_so_they_do_on_a_server(store, tmp_path, monkeypatch):
    with mlflow_server(released_home(tmp_path), listening()) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        share_a_cell(Study(open_store(tmp_path), "served"))


def test_fresh_leaves_an_earlier_grid_as_it_was(study):
    first = study.run("fedavg", "median")
    second = study.run("median", fresh=True)
    assert second[1][0] not in first[1]
    assert [result.run_id for result in flray.load(study.name)] == [first[1][0], *second[1]]
    third = study.run("fedavg", "median")
    assert third[1] == [first[1][0], *second[1]]
    for each in (first, second, third):
        study.assert_whole(*each)
    assert (
        "replaced 1 of its cells"
        in read_experiments(study.store, [study.name], False, grid=1).notes[1]
    )


def test_a_broken_cell_that_another_grid_finishes_is_in_both(study):
    first = study.run("fedavg", "median", fails=lambda cell: cell.defense == "median")
    second = study.run("median")
    for each in (first, second):
        study.assert_whole(*each)
    children = study.search(f"tags.`{schema.PARENT}` = '{second[0]}'")
    assert [run.info.status for run in children] == ["FINISHED"]


def test_two_grids_at_once_each_get_what_the_other_has_run(study):
    store, small, large = study.store, study.grid("median"), study.grid("fedavg", "median")
    with ExitStack() as stack:
        begun = [(stack.enter_context(tracker_of(store, g)), g) for g in (small, large, large)]
        ended = [run_cells(tracker, grid) for tracker, grid in begun]
    assert ended[1] == ended[2]
    for parent, results in ended:
        study.assert_whole(parent, [result.run_id for result in results])
    assert len(study.search("metrics.accuracy >= 0")) == 2


def test_running_a_grid_again_mends_what_was_deleted(study):
    client = study.store.client
    first, second = study.run("fedavg", "median"), study.run("median")
    client.delete_run(first[1][1])
    parent, anew = study.run("median")
    study.assert_whole(second[0], anew)
    study.assert_whole(*study.run("fedavg", "median"))
    client.delete_run(parent)
    third = study.run("median")
    assert third[1] == anew
    study.assert_whole(*third)
    assert [grid.number for grid in contents_of(study.store, study.name).grids] == [1, 3]


def test_only_a_whole_grid_is_answered_without_a_tracker(study, caplog):
    study.run("fedavg")
    parent, _ = study.run("fedavg", "median")
    study.store.client.log_text(parent, "page", "report/report.html")
    grid = study.grid("fedavg", "median")
    with caplog.at_level(logging.INFO, "flray"):
        assert unchanged_results(study.store.home, grid)
    assert parent in caplog.messages[-1]
    (link,) = study.search(f"tags.`{schema.LINK}` != ''")
    study.store.client.delete_run(link.info.run_id)
    assert unchanged_results(study.store.home, grid) is None


def test_grids_of_the_release_get_numbers_and_keep_the_cells_that_were_taken_from_them(store):
    before = flray.load("released")
    study = Study(store, "released")
    later, _ = study.run("median")
    store.client.set_tag(before[0].run_id, schema.PARENT, later)  # as the release did
    assert flray.load("released", grid=1) == before
    assert [grid.number for grid in contents_of(store, "released").grids] == [1, 2]


def test_the_experiments_description_links_to_each_grid_below_what_the_user_wrote(study):
    study.store.client.set_experiment_tag(study.experiment_id, schema.NOTE, "Mine.\n- a\n- b")
    (first, _), (second, _), _ = (study.run(name) for name in ("fedavg", "median", "fedavg"))
    users, *entries = study.store.experiment(study.name).tags[schema.NOTE].split("\n\n")
    assert users == "Mine.\n- a\n- b"
    assert [(each.count(first), each.count(second)) for each in entries] == [(3, 0), (0, 3)]


def test_two_machines_that_took_one_number_are_told_apart(study):
    client, tags = study.store.client, {schema.GRID_ID: "x", schema.GRID_NUMBER: "2"}
    runs = [client.create_run(study.experiment_id, at, tags) for at in (1, 2)]
    assert numbered(runs[::-1]) == [(2, runs[0]), (3, runs[1])]


def test_each_grid_is_listed_and_reported_into_a_folder_of_its_own(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("flray.report.files._write_pdfs", lambda *_, **__: ())
    study = Study(store, "two")

    def report(*options):
        done = CliRunner().invoke(app, ["report", "two", *options], catch_exceptions=False)
        return done.stdout.strip()

    def folder(*options):
        return Path(report(*options).splitlines()[-1]).parent.name

    _, (first,) = study.run("fedavg")
    assert folder() == "two"
    _, (second,) = study.run("median")
    with suppress(KeyboardInterrupt), tracker_of(store, study.grid("krum", "median")):
        raise KeyboardInterrupt
    asked = [("--grid", "2"), ("--grid", "1"), ("--all",), ("--grid", "2")]
    assert [folder(*each) for each in asked] == ["two-grid-2", "two", "two-all", "two-grid-2"]
    for name, own, other in (("two", first, second), ("two-grid-2", second, first)):
        cells = Path("reports", name, "runs.csv").read_text()
        assert own in cells and other not in cells
    assert [line.partition(", 20")[0] for line in report("--list").splitlines()][:5] == [
        "two --grid 1: finished, cells: 1",
        "    grid.defense: fedavg",
        "two --grid 2: finished, cells: 1",
        "    grid.defense: median",
        "two --grid 3: killed, cells: 2",
    ]
    with pytest.raises(InputError, match="no grid 4. It has 1, 2, 3"):
        report("--grid", "4")
    with pytest.raises(InputError, match="without --all"):
        report("--grid", "1", "--all")
