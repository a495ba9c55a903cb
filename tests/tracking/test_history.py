import csv
import logging
from contextlib import suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

from flray.cli import app
from flray.errors import InputError
from flray.report.files import overview
from flray.tracking import history, schema, views
from flray.tracking.grids import contents_of
from flray.tracking.lines import LegendEntry
from flray.tracking.reports import log_report
from flray.tracking.store import open_store, quiet_mlflow
from flray.tracking.unchanged import unchanged_results
from tests.tracking.tracked import grid_of, track, tracker_of

NAME = '=<b>it\'s "50%"</b> \\x ../$'
FLIP = {"name": "targeted_label_flip", "victim": 1, "target": 2}
STUDY = {
    "clients": {"count": 6, "malicious": 0.5},
    "grid": {"attack": ["none", FLIP, "ipm"], "defense": ["fedavg", "krum"]},
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with quiet_mlflow():
        yield open_store(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def study(store):
    """Krum has too few clients here, and one cell fails."""
    return track(store, grid_of(NAME, **STUDY), lambda cell: cell.config.attack.title == "ipm")


def start_only(store, grid, fresh=False):
    with suppress(KeyboardInterrupt), tracker_of(store, grid, fresh) as tracker:
        raise KeyboardInterrupt
    return tracker.parent_id


def report(store, *arguments):
    env = {"FLRAY_HOME": str(store.home)}
    return CliRunner().invoke(app, ["report", *arguments], env=env, catch_exceptions=False)


def test_a_grid_is_read_back(store, study):
    _, results = study
    runs = history.newest_grid(store, NAME).runs
    assert [run.status for run in runs] == [result.status for result in results]
    assert {run.status for run in runs} == {"finished", "failed", "not_applicable"}
    flipped, scores = runs[2], results[2].metrics
    assert flipped.labels["attack"] == "targeted_label_flip(victim=1, target=2)"
    assert list(flipped.curves["accuracy"]) == [1, 2, 3]
    assert flipped.curves["success_rate"][3] == scores["success_rate"]
    assert runs[4].reason == "client 3 raised"


def test_the_logged_report_has_the_runs_numbers(store, study, tmp_path):
    parent, (clean, _, flipped, *_) = study
    path = store.client.download_artifacts(parent, "report/table.csv", str(tmp_path))
    line = list(csv.DictReader(Path(path).read_text().splitlines()))[2]
    # Of three rounds, only the last is late enough for the summary.
    assert float(line["accuracy"]) == flipped.metrics["accuracy"]
    assert float(line["accuracy_loss"]) == clean.metrics["accuracy"] - flipped.metrics["accuracy"]
    assert float(line["success_rate"]) == flipped.metrics["success_rate"]
    assert float(line["clean_rate"]) == clean.metrics["probe/targeted_label_flip"]
    assert (line["attackers_rejected"], line["honest_rejected"]) == ("0.0", "0.0")


def test_the_parents_description_has_the_answer_once_beside_the_users_own_text(store, study):
    def note():
        return store.client.get_run(study[0]).data.tags[schema.NOTE]

    store.client.set_tag(study[0], schema.NOTE, f"Before. {note()} After.")
    log_report(store, study[0])
    answer = overview(history.read_grid(store, study[0]))
    assert [note().count(part) for part in ("Before.", "After.", "each seed", answer)] == [1] * 4


def test_the_command_rebuilds_the_same_page(store, study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Path(report(store, NAME).stdout.strip())
    assert page == tmp_path / "reports" / "b-it-s-50-b-x" / "report.html"
    logged = store.client.download_artifacts(study[0], "report/report.html", str(tmp_path))
    assert page.read_text() == Path(logged).read_text()


def test_the_grid_started_last_is_reported_even_if_unfinished(store, tmp_path):
    small, large = (grid_of("growing", grid={"seed": seeds}) for seeds in ([0], [0, 1]))
    first, _ = track(store, small)
    start_only(store, large)
    done = report(store, "growing", "--out", str(tmp_path))
    assert done.stderr.endswith("This is grid 2 of 'growing'.\n1 of 2 cells are unfinished.\n")
    assert "(1 of 2 seeds, 1 still rising, 1 unfinished)" in (tmp_path / "table.md").read_text()

    start_only(store, small)
    assert history.newest_grid(store, "growing").run_id == first
    start_only(store, small, fresh=True)
    assert [run.status for run in history.newest_grid(store, "growing").runs] == ["unfinished"]


def test_bad_requests_are_explained(store, study, tmp_path):
    with pytest.raises(InputError, match="Did you mean '=<b>it's"):
        report(store, NAME[1:])
    with pytest.raises(InputError, match="no experiment"):
        report(store, "x' OR name LIKE '%")
    experiment = store.experiment("empty")
    with pytest.raises(InputError, match="holds no grid"):
        report(store, "empty")
    store.client.delete_experiment(experiment.experiment_id)
    with pytest.raises(InputError, match="bin"):
        report(store, "empty")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--out: cannot write"):
        report(store, NAME, "--out", str(tmp_path / "file"))


def test_asking_for_a_report_creates_no_store(tmp_path):
    done = CliRunner().invoke(app, ["report", "x"], env={"FLRAY_HOME": str(tmp_path)})
    assert isinstance(done.exception, InputError)
    assert not list(tmp_path.iterdir())


def test_a_report_that_cannot_be_logged_loses_nothing(store, caplog):
    grid = grid_of("blocked", **STUDY | {"grid": {"defense": ["krum"]}})
    parent = start_only(store, grid)
    store.client.log_text(parent, "in the folder's way", schema.REPORT)
    with caplog.at_level(logging.WARNING):
        _, results = track(store, grid)
    assert [result.status for result in results] == ["not_applicable"]
    assert store.client.get_run(parent).info.status == "FINISHED"
    assert "have no report" in caplog.text


def test_two_plugins_of_one_name_are_not_averaged(store, tmp_path):
    for file in ("old.py", "new.py"):
        (tmp_path / file).write_text(f"import flray\nclass Mine(flray.Attack): '{file}'")
    attacks = [f"{tmp_path / file}:Mine" for file in ("old.py", "new.py")]
    start_only(store, grid_of("twins", grid={"attack": attacks}))
    assert [run.labels["attack"] for run in history.newest_grid(store, "twins").runs] == attacks


def test_the_view_of_a_large_grid_fits_in_a_tag(store, study):
    experiment_id, (grid,) = store.experiment(NAME).experiment_id, contents_of(store, NAME).grids
    lines = [LegendEntry(f"{n:03}" + '"' * 77, "#2272b4") for n in range(500)]
    views.install(store, experiment_id, grid, lines, ["accuracy"])
    assert store.experiment(NAME).tags[views.PREFIX + views.NEWEST].endswith('"}')


def test_a_rerun_with_nothing_to_do_needs_no_tracker(store):
    def grid(defense="krum"):
        return grid_of("again", rounds=1, grid={"defense": ["fedavg", defense]})

    assert unchanged_results(store.home, grid()) is None
    parent, results = track(store, grid())
    started = history.newest_grid(store, "again").started
    assert unchanged_results(store.home, grid()) == results
    assert history.newest_grid(store, "again").started > started
    assert unchanged_results(store.home, grid({"name": "krum", "as": "Krum"})) is None
    for run_id in (parent, results[0].run_id):
        store.client.delete_run(run_id)
        assert unchanged_results(store.home, grid()) is None
        store.client.restore_run(run_id)
    assert len(unchanged_results(store.home, grid()).curves("accuracy")) >= 1
    start_only(store, grid("median"))
    assert unchanged_results(store.home, grid()) is None
