"""Opens the MLflow run that stands for a whole grid."""

from typing import Any

from flray.grid.cells import Grid
from flray.tracking import description, overview, schema
from flray.tracking.grids import StoredGrid, belongs_to, numbered
from flray.tracking.points import log_batch
from flray.tracking.store import Store

LONGEST_NAME = 250


def open_parent(
    store: Store, experiment_id: str, grid: Grid, runs: list[Any], fresh: bool, started: float
) -> StoredGrid:
    """The same grid's newest parent, or a new one. `runs` are all the experiment's."""
    known = numbered([*runs, *store.every_run(experiment_id, "deleted")])
    if not fresh and (opened := _reusable(grid, known, runs)):
        store.client.update_run(opened.run_id, "RUNNING")
    else:
        opened = _create(store, experiment_id, grid, known[-1].number + 1 if known else 1)
    store.write(opened.run_id, schema.MANIFEST, description.manifest_text(grid))
    stored = opened.parent.data
    # A param cannot change, and a description that is there may be the user's own.
    params = {key: v for key, v in overview.params(grid).items() if key not in stored.params}
    tags = {schema.STARTED: str(started), schema.GRID_NUMBER: str(opened.number)}
    if schema.NOTE not in stored.tags:
        tags[schema.NOTE] = overview.note(grid, experiment_id, opened.run_id)
    log_batch(store, opened.run_id, params=params, tags=tags)
    return opened


def _reusable(grid: Grid, known: list[StoredGrid], runs: list[Any]) -> StoredGrid | None:
    """None if some of its runs have been replaced, since it keeps the results that it had."""
    active, grid_id = {run.info.run_id for run in runs}, grid.id
    same = [
        each
        for each in known
        if each.run_id in active and each.parent.data.tags[schema.GRID_ID] == grid_id
    ]
    replaced = (run for run in runs if schema.SUPERSEDED in run.data.tags)
    if not same or any(belongs_to(run, same[-1].run_id) for run in replaced):
        return None
    return same[-1]


def _create(store: Store, experiment_id: str, grid: Grid, number: int) -> StoredGrid:
    # The number comes first, since MLflow cuts names short.
    name = f"#{number} {grid.job.name} ({' x '.join(grid.job.axes) or 'one cell'})"
    tags = {schema.FORMAT_TAG: schema.FORMAT, schema.GRID_ID: grid.id}
    tags[schema.GRID_NUMBER] = str(number)
    parent = store.client.create_run(experiment_id, None, tags, name[:LONGEST_NAME])
    return StoredGrid(number, parent)
