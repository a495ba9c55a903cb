"""Writes to a run. Metrics go in whole rounds, so that `seconds/round` shows how far it got.

The embedded store's tables are written directly, since MLflow's client takes as long for a cell as
ten short rounds.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from math import isfinite, isnan, nan
from typing import NamedTuple

from flray.grid.lineage import RoundEntry
from flray.tracking import database, schema
from flray.tracking.connection import EMBEDDED
from flray.tracking.store import Store

POINTS_A_CALL = 900
POINTS_A_TRANSACTION = 20_000
ROWS_A_STATEMENT = 150  # each statement hands the GIL over, and may have 999 values
POINT = "(key, value, timestamp, step, is_nan, run_uuid)"
IF_LATER = (
    "ON CONFLICT (key, run_uuid) DO UPDATE SET (value, timestamp, step, is_nan) = "
    "(excluded.value, excluded.timestamp, excluded.step, excluded.is_nan) "
    "WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)"
)


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int


def points_of(metrics: dict[str, float], moment: float, step: int) -> list[Point]:
    # MLflow would store infinity as the largest float.
    milliseconds = int(moment * 1000)
    return [Point(k, v if isfinite(v) else nan, milliseconds, step) for k, v in metrics.items()]


def send_rounds(store: Store, run_id: str, records: Iterable[RoundEntry]) -> Iterator[int]:
    """Yields the last round that has arrived, as it goes. A round may be sent twice."""
    most = POINTS_A_TRANSACTION if store.is_embedded else POINTS_A_CALL
    for batch in _whole_rounds(records, most):
        log_batch(store, run_id, batch)
        yield batch[-1].step


def log_batch(
    store: Store,
    run_id: str,
    points: Sequence[Point] = (),
    params: Mapping[str, str] = {},
    tags: Mapping[str, str] = {},
    status: str | None = None,
) -> None:
    """The points are in the order of their steps. A `status` ends the run."""
    from mlflow.entities import Metric, Param, RunTag

    if store.is_embedded:
        with database.connect(store.home / EMBEDDED) as tables, tables:
            tables.execute("BEGIN IMMEDIATE")
            active = "SELECT 1 FROM runs WHERE run_uuid = ? AND lifecycle_stage = 'active'"
            if tables.execute(active, [run_id]).fetchall():  # or else the client raises its error
                _write(tables, run_id, points, params, tags, status)
                return
    if points or params or tags:
        store.client.log_batch(
            run_id,
            [Metric(*point) for point in points],
            [Param(*param) for param in params.items()],
            [RunTag(*tag) for tag in tags.items()],
        )
    if status:
        store.client.set_terminated(run_id, status)


def may_have_run(store: Store, cell_id: str) -> bool:
    """False only if a search for the cell's run would find none."""
    if not store.is_embedded:
        return True
    with database.connect(store.home / EMBEDDED) as tables:
        query = "SELECT 1 FROM tags WHERE key = ? AND value = ? LIMIT 1"
        return bool(tables.execute(query, [schema.CELL_ID, cell_id]).fetchall())


def _whole_rounds(records: Iterable[RoundEntry], most: int) -> Iterator[list[Point]]:
    batch: list[Point] = []
    for record in records:
        points = points_of(record["metrics"], record["time"], record["round"])
        if batch and len(batch) + len(points) > most:
            yield batch
            batch = []
        batch += points
    if batch:
        yield batch


def _write(
    tables: sqlite3.Connection,
    run_id: str,
    points: Sequence[Point],
    params: Mapping[str, str],
    tags: Mapping[str, str],
    status: str | None,
) -> None:
    rows = [(k, 0 if isnan(v) else v, at, step, isnan(v), run_id) for k, v, at, step in points]
    _insert(tables, f"OR IGNORE INTO metrics {POINT}", rows)
    _insert(
        tables, f"INTO latest_metrics {POINT}", list({r[0]: r for r in rows}.values()), IF_LATER
    )
    for target, texts in (("OR IGNORE INTO params", params), ("OR REPLACE INTO tags", tags)):
        _insert(tables, f"{target} (key, value, run_uuid)", [(*t, run_id) for t in texts.items()])
    if name := tags.get(schema.RUN_NAME):
        tables.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [name, run_id])
    if status:
        ending = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?"
        tables.execute(ending, [status, int(time.time() * 1000), run_id])


def _insert(tables: sqlite3.Connection, target: str, rows: Sequence[tuple], then: str = "") -> None:
    for start in range(0, len(rows), ROWS_A_STATEMENT):
        some = rows[start : start + ROWS_A_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        tables.execute(f"INSERT {target} VALUES {marks} {then}", list(chain(*some)))
