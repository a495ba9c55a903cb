"""A home that was moved or copied, here the release's sample, and one under another MLflow."""

import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

import flray
from flray.errors import InputError
from flray.home import make_private
from flray.tracking import database, upgrading
from flray.tracking.store import open_store, quiet_mlflow
from flray.tracking.stored_models import weights_of_run
from tests.tracking.tracked import SAMPLE, grid_of, released_home, track, without_pictures

ODD = "a b%41?c=d#é"
RUN = "ed22bfdd29854778ac8a2b23f5e26d3a"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    without_pictures(monkeypatch)
    with quiet_mlflow():
        yield


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def execute(home, statement):
    with closing(sqlite3.connect(home / "mlflow.db")) as tables, tables:
        return tables.execute(statement).fetchall()


def test_a_copy_neither_writes_to_its_original_nor_needs_it(tmp_path):
    original, copy = released_home(tmp_path / "a b"), tmp_path / ODD
    grid = grid_of("released", rounds=1)
    _, (first,) = track(open_store(original), grid)
    shutil.copytree(original, copy)
    before, store = contents(original), open_store(copy)
    assert [result.run_id for result in track(store, grid)[1]] == [first.run_id]
    assert contents(original) == before
    shutil.rmtree(original)
    _, (longer,) = track(store, grid_of("released", rounds=2))
    assert store.client.get_run(longer.run_id).data.tags["flray.continues"] == first.run_id
    assert list(store.series(longer.run_id, "loss")) == [1, 2]
    assert list(tmp_path.iterdir()) == [copy]
    for (address,) in execute(copy, "SELECT artifact_uri FROM runs"):
        assert address.startswith(f"{copy.as_uri()}/artifacts/")


def test_a_moved_home_is_read_without_being_changed(tmp_path, monkeypatch):
    home = released_home(tmp_path / ODD).rename(tmp_path / f"{ODD}%")
    monkeypatch.setenv("FLRAY_HOME", str(home))
    before = contents(home)
    assert len(flray.load("released").curves("accuracy")) == 3 * 2
    assert contents(home) == before
    kept = (SAMPLE / "artifacts" / RUN / "artifacts/model.safetensors").read_bytes()
    assert weights_of_run(RUN).read_bytes() == kept


def test_mlflows_own_client_finds_a_moved_homes_files(tmp_path, monkeypatch):
    home = released_home(tmp_path / "old").rename(tmp_path / ODD)
    monkeypatch.setenv("FLRAY_HOME", str(home))
    client = MlflowClient(flray.tracking_uri())
    assert client.get_run(RUN).info.artifact_uri == f"{home.as_uri()}/artifacts/{RUN}/artifacts"
    for experiment in client.search_experiments():
        assert experiment.artifact_location.startswith(home.as_uri())


@pytest.mark.parametrize(("name", "stray"), [("a?b", "a"), ("a%41", "aA/mlflow.db")])
def test_a_store_that_the_release_split_in_two_is_whole_again(tmp_path, monkeypatch, name, stray):
    home, stray = released_home(tmp_path / name), tmp_path / stray
    monkeypatch.setenv("FLRAY_HOME", str(home))
    before = flray.load("released").curves()
    stray.parent.mkdir(exist_ok=True)
    shutil.copy(home / "mlflow.db", stray)
    with database.connect(stray) as tables, tables:
        tables.execute("DELETE FROM metrics WHERE step = 1")
    for rows in ("metrics WHERE step > 1", "runs", "tags", "experiments"):
        execute(home, f"DELETE FROM {rows}")
    assert flray.load("released").curves().equals(before)
    stray.unlink()
    assert flray.load("released").curves().equals(before)


def test_artifacts_outside_the_home_keep_their_address(tmp_path, monkeypatch):
    home, outside = released_home(tmp_path / "old"), tmp_path / "disk" / "artifacts"
    monkeypatch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", str(outside))
    store = open_store(home)
    run_id = store.client.create_run(store.experiment("outside").experiment_id).info.run_id
    store.write(run_id, "note.txt", "kept")
    monkeypatch.delenv("MLFLOW_DEFAULT_ARTIFACT_ROOT")
    store = open_store(home.rename(tmp_path / "new"))
    assert store.read(run_id, "note.txt") == b"kept"
    assert store.experiment("outside").artifact_location == outside.as_uri()


def test_a_newer_mlflows_store_is_read_but_not_written(tmp_path, monkeypatch):
    home = released_home(tmp_path)
    monkeypatch.setenv("FLRAY_HOME", str(home))
    monkeypatch.setitem(upgrading.RELEASES, "later", "9.9")
    execute(home, "UPDATE alembic_version SET version_num = 'later'")
    assert len(flray.load("released")) == 3
    with pytest.raises(InputError, match=r"newer MLflow.* pip install 'mlflow==9.9.\*'"):
        open_store(home)


@pytest.fixture
def older(tmp_path):
    """The release's sample, taken one migration back by MLflow's own script."""
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    command.downgrade(
        _get_alembic_config(database.uri_of(released_home(tmp_path) / "mlflow.db")), "-1"
    )
    return tmp_path


def test_a_shared_store_is_never_migrated(older, tmp_path_factory):
    before = (older / "mlflow.db").read_bytes()
    with pytest.raises(InputError, match="older MLflow.* db upgrade sqlite:///"):
        open_store(tmp_path_factory.mktemp("another"), database.uri_of(older / "mlflow.db"))
    older.chmod(0o1770)
    with pytest.raises(InputError, match="does not migrate a shared store"):
        open_store(older)
    assert (older / "mlflow.db").read_bytes() == before


@pytest.mark.slow
def test_the_users_own_store_is_migrated_and_the_former_kept(older):
    (revision,) = execute(older, "SELECT version_num FROM alembic_version")
    assert len(list(open_store(older).runs("1"))) == 4
    (backup,) = older.glob("mlflow-*.db")
    with database.connect(backup) as tables:
        assert tables.execute("SELECT version_num FROM alembic_version").fetchall() == [revision]
    assert len(database.runs(backup, "1", "active")) == 4


def test_the_home_is_its_owners_alone(tmp_path):
    def mode(folder: Path) -> int:
        return stat.S_IMODE(folder.stat().st_mode)

    assert mode(make_private(tmp_path / "new" / "home")) == 0o700
    (home := released_home(tmp_path / "released")).chmod(0o755)
    open_store(home)
    assert mode(home) == 0o700
    home.chmod(0o1777)
    assert mode(make_private(home)) == 0o1777
