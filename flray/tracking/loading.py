"""`flray.load`: stored results and their curves."""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import cast

from flray.home import flray_home
from flray.report.records import CellRecord
from flray.results import Curves, Result, Results, Status
from flray.tracking import login, moving, schema, store
from flray.tracking.faults import reading
from flray.tracking.findings import stored_finding
from flray.tracking.history import read_experiments

log = logging.getLogger(__name__)

_opened = lru_cache(1)(store.existing_store)


def load(
    name: str, *more: str, newest: bool = False, grid: int | None = None, uri: str | None = None
) -> Results:
    """The results of every grid of these experiments, of each one's `newest`, or of one `grid`.

    Whatever differs between grids becomes an axis. Cells that have not ended are left out. The
    store is the one that `flray.run` uses, unless `uri` names another.
    """
    with store.quiet_mlflow():
        opened = store.existing_store(flray_home(), uri and uri.rstrip("/"))
        every_grid = not newest and grid is None
        history = read_experiments(opened, [name, *more], every_grid, with_series=False, grid=grid)
        finished = (run for run in history.runs if run.status == "finished")
        with reading(opened):
            seconds = opened.many_series((str(r.run_id), schema.ROUND_SECONDS) for r in finished)
    ended = (run for run in history.runs if run.status != "unfinished")
    with reading(opened):
        results = with_curves(opened, (_result(opened, run, seconds) for run in ended))
    if left := len(history.runs) - len(results):
        log.warning("%d of %d cells are unfinished, and left out.", left, len(history.runs))
    return results


def tracking_uri() -> str:
    """The address of flray's MLflow store, for `mlflow.set_tracking_uri`."""
    found = store.Store(store.tracking_uri(flray_home()), flray_home())
    if (path := found.file) and path.exists():
        with suppress(sqlite3.Error):  # a store that is read-only still gives its metrics
            moving.follow(path)
    login.for_client(found.uri)  # so that MLflow's client in this process gets into flray's server
    return found.uri


def with_curves(opened: store.Store, results: Iterable[Result]) -> Results:
    found = Results(results)
    found.read_curves = partial(curves_of, opened.home, opened.uri)
    return found


def curves_of(home: Path, uri: str, result: Result, metrics: tuple[str, ...]) -> Curves:
    """Reads these metrics of a run by round, or all of its metrics if none is named."""
    with store.quiet_mlflow(), reading(opened := _opened(home, uri)):
        run_id = str(result.run_id)
        names = [n for n in opened.latest_metrics(run_id) if not n.startswith(schema.SUMMARY)]
        found = opened.many_series((run_id, name) for name in names if name in (metrics or names))
        return {name: found.get((run_id, name), {}) for name in names}


def _result(
    opened: store.Store, run: CellRecord, seconds: dict[tuple[str, str], dict[int, float]]
) -> Result:
    is_finished = run.status == "finished"
    return Result(
        run_id=run.run_id,
        status=cast(Status, run.status),
        cell=run.cell,
        metrics=run.metrics if is_finished else {},
        summary=run.summary if is_finished else {},
        scorecard=run.scorecard,
        model_sha256=run.model_sha256,
        round_seconds=list(seconds.get((str(run.run_id), schema.ROUND_SECONDS), {}).values()),
        flags=list(run.flags),
        reason=run.reason or None,
        tuned={each["key"]: each["value"] for each in run.tuned},
        finding=stored_finding(opened, str(run.run_id), run.finding, run.doubts),
    )
