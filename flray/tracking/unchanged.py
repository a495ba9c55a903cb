"""Answers a rerun with nothing to do from a SQLite store, without opening MLflow."""

import sqlite3
import time
from functools import partial
from pathlib import Path

from flray.grid.cells import Grid
from flray.home import make_private
from flray.results import Results
from flray.tracking import database, description, moving, schema, stored_runs, views
from flray.tracking.grids import StoredGrid, by_cell
from flray.tracking.loading import with_curves
from flray.tracking.store import Store, tracking_uri


def unchanged_results(home: Path, grid: Grid) -> Results | None:
    """The stored results, or None if a `Tracker` would have anything to run, write or explain."""
    store = Store(tracking_uri(home), home)
    if not store.file or any(cell.config.tracking.save_updates for cell in grid.cells):
        return None
    try:
        return _results(store, store.file, grid)
    except (OSError, sqlite3.Error):
        return None


def _results(store: Store, path: Path, grid: Grid) -> Results | None:
    experiment = store.experiment_named(grid.job.name)
    if not experiment or experiment.lifecycle_stage != "active":
        return None
    parent = database.newest_parent(path, experiment.experiment_id)
    if not parent or parent.data.tags[schema.GRID_ID] != grid.id:
        return None
    parent_id = parent.info.run_id
    # The manifest holds the cells' labels too, which are no part of the grid's id.
    is_same = store.read(parent_id, schema.MANIFEST).decode() == description.manifest_text(grid)
    is_ended = is_same and parent.info.status == "FINISHED"
    if not (is_ended and store.read(parent_id, schema.REPORT_PAGE)):
        return None
    runs = database.runs(path, experiment.experiment_id, "active", with_params=False)
    newest = by_cell(runs)
    own = [newest[cell.id] for cell in grid.cells if cell.id in newest]
    children = (run for run in runs if run.data.tags.get(schema.PARENT) == parent_id)
    listed = {run.data.tags.get(schema.LINK, run.info.run_id) for run in children}
    marks = {schema.COMPLETE, schema.member_tag(parent_id)}
    settled = {run.info.run_id for run in own if marks <= run.data.tags.keys()}
    if len(settled) < len(grid.cells) or listed != settled:
        return None
    if any(run.info.status == "RUNNING" for run in runs):  # it may be an orphan
        return None
    make_private(store.home)
    moving.follow(path)
    database.change_tag(path, parent_id, schema.STARTED, str(time.time()))
    views.announce(store, experiment, StoredGrid(int(parent.data.tags[schema.GRID_NUMBER]), parent))
    seconds = store.many_series((run.info.run_id, schema.ROUND_SECONDS) for run in own).values()
    result_of = partial(stored_runs.result_of, store)
    return with_curves(store, map(result_of, own, grid.cells, seconds))
