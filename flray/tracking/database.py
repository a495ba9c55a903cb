"""A SQLite store's tables without MLflow, whose import and objects would take most of the time."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from math import nan
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from flray.tracking.schema import STARTED

SCHEME = "sqlite:///"
LOCK_SECONDS = 20
ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})


class Experiment(NamedTuple):
    experiment_id: str
    name: str
    lifecycle_stage: str


class Info(NamedTuple):
    run_id: str
    status: str
    start_time: int


class Data(NamedTuple):
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]


class StoredRun(NamedTuple):
    """What flray reads of MLflow's `Run`, under the same names."""

    info: Info
    data: Data


def uri_of(path: Path) -> str:
    return SCHEME + str(path).translate(ESCAPES)


def path_of(uri: str) -> Path | None:
    """None unless the address is a SQLite file's, with no options."""
    is_plain = uri.startswith(SCHEME) and "?" not in uri and ":memory:" not in uri
    return Path(unquote(uri.removeprefix(SCHEME))).absolute() if is_plain else None


def connect(path: Path) -> closing[sqlite3.Connection]:
    """It never makes the file."""
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", LOCK_SECONDS, uri=True))


def has_table(database: sqlite3.Connection, name: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())


def experiments(path: Path) -> list[Experiment]:
    query = "SELECT CAST(experiment_id AS TEXT), name, lifecycle_stage FROM experiments"
    with connect(path) as database:
        rows = database.execute(query) if has_table(database, "experiments") else ()
        return [Experiment(*row) for row in rows]


def runs(path: Path, experiment_id: str, stage: str, with_params: bool = True) -> list[StoredRun]:
    """In MLflow's order. Each query is short, so that a running grid can write between two."""
    query = (
        "SELECT run_uuid, status, start_time FROM runs WHERE experiment_id = ? "
        "AND lifecycle_stage = ? ORDER BY start_time DESC, run_uuid"
    )
    with connect(path) as database:
        found = database.execute(query, [experiment_id, stage]).fetchall()
        return [StoredRun(Info(*row), _data(database, row[0], with_params)) for row in found]


def newest_parent(path: Path, experiment_id: str) -> StoredRun | None:
    """That of the grid which was run last, unless it has been deleted."""
    query = (
        "SELECT run_uuid, status, start_time, lifecycle_stage FROM tags JOIN runs USING (run_uuid) "
        "WHERE key = ? AND experiment_id = ? ORDER BY CAST(value AS REAL) DESC LIMIT 1"
    )
    with connect(path) as database:
        for *info, stage in database.execute(query, [STARTED, experiment_id]).fetchall():
            if stage == "active":
                return StoredRun(Info(*info), _data(database, info[0]))
    return None


def change_tag(path: Path, run_id: str, name: str, value: str) -> None:
    with connect(path) as database, database:
        change = "UPDATE tags SET value = ? WHERE key = ? AND run_uuid = ?"
        database.execute(change, [value, name, run_id])


def tagged(path: Path, name: str, run_ids: Iterable[str]) -> list[str]:
    """Those of the runs that have this tag."""
    query = "SELECT 1 FROM tags WHERE key = ? AND run_uuid = ?"
    with connect(path) as database:
        return [each for each in run_ids if database.execute(query, [name, each]).fetchall()]


def _data(database: sqlite3.Connection, run_id: str, with_params: bool = True) -> Data:
    """The tags first: a run that they call finished has all its metrics."""
    tags = _texts(database, "tags", run_id)
    params = _texts(database, "params", run_id) if with_params else {}
    query = "SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?"
    latest = database.execute(query, [run_id])
    return Data(tags, params, {key: nan if is_nan else value for key, value, is_nan in latest})


def _texts(database: sqlite3.Connection, table: str, run_id: str) -> dict[str, str]:
    query = f"SELECT json_group_object(key, value) FROM {table} WHERE run_uuid = ?"
    return json.loads(database.execute(query, [run_id]).fetchall()[0][0])


def latest_metrics(path: Path, run_id: str) -> dict[str, float]:
    with connect(path) as database:
        return _data(database, run_id).metrics


def series(path: Path, wanted: Iterable[tuple[str, str]]) -> list[dict[int, float]]:
    """For each run's id and metric. Of two points at one step, the later counts."""
    query = (
        "SELECT step, value, is_nan FROM metrics WHERE run_uuid = ? AND key = ? "
        "ORDER BY step, timestamp, value"
    )
    with connect(path) as database:
        return [
            {
                step: nan if is_nan else value
                for step, value, is_nan in database.execute(query, each)
            }
            for each in wanted
        ]


def artifact_uri(path: Path, run_id: str) -> str | None:
    with connect(path) as database:
        query = "SELECT artifact_uri FROM runs WHERE run_uuid = ?"
        return next((uri for (uri,) in database.execute(query, [run_id]).fetchall()), None)
