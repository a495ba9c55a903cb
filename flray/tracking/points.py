"""Sends metrics to MLflow in whole rounds, so that `seconds/round` shows how far it got."""

from collections.abc import Iterable, Iterator
from math import isfinite, isnan, nan
from typing import NamedTuple

from flray.grid.lineage import RoundEntry
from flray.tracking import database
from flray.tracking.schema import ROUND_SECONDS
from flray.tracking.store import EMBEDDED, Store, embedded_uri

POINTS_A_CALL = 900
POINTS_AN_INSERT = 20_000
INSERT = (
    "INSERT OR IGNORE INTO metrics (key, value, timestamp, step, is_nan, run_uuid) "
    "VALUES (?, ?, ?, ?, ?, ?)"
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
    is_embedded = store.uri == embedded_uri(store.home)
    for batch in _whole_rounds(records, POINTS_AN_INSERT if is_embedded else POINTS_A_CALL):
        log_points(store, run_id, _insert_most(store, run_id, batch) if is_embedded else batch)
        yield batch[-1].step


def log_points(store: Store, run_id: str, points: list[Point]) -> None:
    from mlflow.entities import Metric

    store.client.log_batch(run_id, [Metric(*point) for point in points])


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


def _insert_most(store: Store, run_id: str, batch: list[Point]) -> list[Point]:
    """Inserts points into MLflow's table, since its client takes longer than a short round.

    Returns what is left for the client: each metric's last point, which it also keeps as the
    latest, and after those the points that say what has arrived.
    """
    last = {point.key: point for point in batch if point.key != ROUND_SECONDS}
    rows = (
        (key, 0 if isnan(value) else value, timestamp, step, isnan(value), run_id)
        for key, value, timestamp, step in batch
        if key in last and step < last[key].step
    )
    with database.connect(store.home / EMBEDDED) as tables, tables:
        tables.executemany(INSERT, rows)
    return [*last.values(), *(point for point in batch if point.key == ROUND_SECONDS)]
