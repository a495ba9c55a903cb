"""Tidies and reuses the MLflow runs that an experiment holds when a grid starts."""

import logging
from pathlib import Path
from typing import Any

from flray import migrations
from flray.grid.cells import Cell
from flray.results import Result
from flray.simulation import loop
from flray.tracking import schema
from flray.tracking.cell_records import flags_in
from flray.tracking.findings import doubts_in, stored_finding
from flray.tracking.locks import Locks
from flray.tracking.store import Store
from flray.tracking.summary import totals_in

log = logging.getLogger(__name__)


def mark_orphans(store: Store, runs: list[Any], locks: Locks) -> None:
    """Marks as KILLED the runs that show RUNNING, but whose process in this home has died."""
    for run in runs:
        name = _lock_of(run)
        if run.info.status == "RUNNING" and locks.was_ever_held(name) and locks.acquire(name):
            _mark_killed(store, run)
            locks.release(name)


def close_unresumable(store: Store, runs: list[Any], locks: Locks, spools: Path) -> None:
    """Ends the unfinished cells that no grid will ever take up again, and says once why."""
    by_id = {run.info.run_id: run for run in runs}
    for run in runs:
        tags = run.data.tags
        if schema.CELL_ID not in tags or tags.keys() & {schema.COMPLETE, schema.NOT_RESUMED}:
            continue
        why = migrations.why_not_resumed(run.data.params, loop.REVISION)
        if not (why and locks.acquire(cell_id := tags[schema.CELL_ID])):
            continue
        with store.unless_deleted(run.info.run_id):
            _mark_killed(store, run)
            store.client.set_tag(run.info.run_id, schema.NOT_RESUMED, why)
        locks.release(cell_id)
        if (parent := by_id.get(tags.get(schema.PARENT))) and locks.acquire(_lock_of(parent)):
            _mark_killed(store, parent)
            locks.release(_lock_of(parent))
        spool = spools / cell_id
        kept = f" Its checkpoint is still in {spool}, which you may delete." * spool.is_dir()
        log.warning(
            "%s: cannot resume, and starts again from round 1 if this grid has it: %s.%s",
            *(tags[schema.RUN_NAME], why, kept),
        )


def _lock_of(run: Any) -> str:
    return run.data.tags.get(schema.CELL_ID) or run.data.tags.get(schema.GRID_ID)


def _mark_killed(store: Store, run: Any) -> None:
    """Asks for the status again, since the run may have ended after it was listed."""
    if store.client.get_run(run.info.run_id).info.status == "RUNNING":
        store.client.set_terminated(run.info.run_id, "KILLED")


def supersede(store: Store, run: Any) -> None:
    """Marks a run as replaced. It stays in MLflow, but is no longer its cell's result."""
    with store.unless_deleted(run_id := run.info.run_id):
        store.client.set_tag(run_id, schema.SUPERSEDED, run.data.tags[schema.CELL_ID])
        store.client.delete_tag(run_id, schema.CELL_ID)
        if run.info.status == "RUNNING":
            store.client.set_terminated(run_id, "KILLED")


def result_of(store: Store, run: Any, cell: Cell, seconds: dict[int, float]) -> Result:
    tags, scorecard = run.data.tags, cell.config.task.scorecard
    return Result(
        run_id=run.info.run_id,
        status=tags[schema.STATUS],
        cell=cell.coordinates,
        metrics={name: value for name, value in run.data.metrics.items() if name in scorecard},
        summary=totals_in(run.data.metrics),
        scorecard=scorecard,
        model_sha256=tags.get(schema.MODEL_SHA256),
        round_seconds=list(seconds.values()),
        flags=flags_in(tags),
        reason=tags.get(schema.REASON),
        finding=stored_finding(
            store, run.info.run_id, tags.get(schema.FINDING, ""), doubts_in(tags)
        ),
    )
