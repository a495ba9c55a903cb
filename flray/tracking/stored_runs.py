"""What a starting grid does with the MLflow runs that its experiment already holds."""

from typing import Any

from flray.grid.cells import Cell, Grid
from flray.results import Result, is_score
from flray.tracking import description, overview, schema
from flray.tracking.locks import Locks
from flray.tracking.store import Store


def mark_orphans(store: Store, runs: list[Any], locks: Locks) -> None:
    """A run that shows RUNNING, was started from this home, and whose lock is free, died."""
    for run in runs:
        name = run.data.tags.get(schema.CELL_ID) or run.data.tags.get(schema.GRID_ID)
        if run.info.status == "RUNNING" and locks.was_ever_held(name) and locks.acquire(name):
            if store.client.get_run(run.info.run_id).info.status == "RUNNING":
                store.client.set_terminated(run.info.run_id, "KILLED")
            locks.release(name)


def supersede(store: Store, run: Any) -> None:
    """The run stays in MLflow, but stops standing for its cell."""
    with store.unless_deleted(run_id := run.info.run_id):
        store.client.set_tag(run_id, schema.SUPERSEDED, run.data.tags[schema.CELL_ID])
        store.client.delete_tag(run_id, schema.CELL_ID)
        if run.info.status == "RUNNING":
            store.client.set_terminated(run_id, "KILLED")


def open_parent(
    store: Store, experiment_id: str, grid: Grid, reusable: list[Any], started: float
) -> str:
    """The id of the run that stands for the whole grid: the same grid's newest, or a new one."""
    from mlflow.entities import Param, RunTag

    client, grid_id = store.client, grid.id
    if same := [run for run in reusable if run.data.tags.get(schema.GRID_ID) == grid_id]:
        run_id = same[-1].info.run_id
        client.update_run(run_id, "RUNNING")
    else:
        name = f"{grid.job.name} ({' x '.join(grid.job.axes) or 'one cell'})"[:250]
        tags = {schema.FORMAT_TAG: schema.FORMAT, schema.GRID_ID: grid_id}
        run_id = client.create_run(experiment_id, None, tags, name).info.run_id
    store.write(run_id, schema.MANIFEST, description.manifest_text(grid))
    logged = same[-1].data.params if same else {}  # a param cannot change
    params = [Param(key, v) for key, v in overview.params(grid).items() if key not in logged]
    notes = [RunTag(schema.STARTED, str(started))]
    # One that is there may be the user's own.
    if not (same and schema.NOTE in same[-1].data.tags):
        notes.append(RunTag(schema.NOTE, overview.note(grid, experiment_id, run_id)))
    client.log_batch(run_id, params=params, tags=notes)
    return run_id


def adopt(store: Store, run: Any, wanted: dict[str, str]) -> None:
    """Gives a complete run the tags that move it under this grid."""
    from mlflow.entities import RunTag

    if changed := [RunTag(name, v) for name, v in wanted.items() if run.data.tags.get(name) != v]:
        with store.unless_deleted(run.info.run_id):
            store.client.log_batch(run.info.run_id, tags=changed)


def result_of(run: Any, cell: Cell, seconds: dict[int, float]) -> Result:
    tags = run.data.tags
    return Result(
        run_id=run.info.run_id,
        status=tags[schema.STATUS],
        cell=cell.coordinates,
        metrics={name: value for name, value in run.data.metrics.items() if is_score(name)},
        model_sha256=tags.get(schema.MODEL_SHA256),
        round_seconds=list(seconds.values()),
        flags=tags[schema.FLAGS].split(", ") if schema.FLAGS in tags else [],
        reason=tags.get(schema.REASON),
    )
