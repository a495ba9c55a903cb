"""Takes a grid through the real tracker, with its cells run in this process."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.tracking.tracker import Tracker
from tests.local import SMALL, simulation_of

SAMPLE = Path(__file__).parents[1] / "promises" / "store-b514fda"


def released_home(home):
    """The release's sample, as if it had been written there."""
    shutil.copytree(SAMPLE / "artifacts", home / "artifacts")
    script = (SAMPLE / "mlflow.sql").read_text().replace("file://{HOME}", home.as_uri())
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.executescript(script.replace("{HOME}", str(home).replace("'", "''")))
    return home


def stored_home(sample, home):
    """Another sample, whose `rows.sql` fills the same tables."""
    released_home(home)
    shutil.rmtree(home / "artifacts")
    shutil.copytree(sample, home, dirs_exist_ok=True)
    rows = (sample / "rows.sql").read_text().replace("{HOME}", str(home))
    tables = (
        "experiments",
        "experiment_tags",
        "runs",
        "params",
        "tags",
        "metrics",
        "latest_metrics",
    )
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        database.executescript(f"BEGIN; {''.join(f'DELETE FROM {t};' for t in tables)}{rows}COMMIT")
    return home


def without_pictures(monkeypatch):
    monkeypatch.setattr("flray.tracking.upload.write_artifacts", lambda *_: None)
    monkeypatch.setattr("flray.tracking.tracker.log_report", lambda *_: None)


def grid_of(name, **values):
    return prepare(load_job(SMALL | {"name": name} | values))


def tracker_of(store, grid, fresh=False):
    return Tracker(store, grid, fresh, on_abort=lambda: None)


def track(store, grid, fails=lambda cell: False, fresh=False):
    """Returns the parent run's id, and the results."""
    with tracker_of(store, grid, fresh) as tracker:
        return run_cells(tracker, grid, fails)


def run_cells(tracker, grid, fails=lambda cell: False):
    for cell in grid.cells:
        if tracker.earlier_result(cell):
            continue
        upload = tracker.claim(cell)
        if cell.incompatibility:
            upload.end("not_applicable", cell.incompatibility)
        elif fails(cell):
            upload.end("failed", "client 3 raised\nTraceback")
        else:
            setup = Setup.of(cell.config, cell.dataset)
            steps = list(simulation_of(setup).run(upload.spool.rewind()))
            upload.commit([step.record for step in steps], steps[-1].checkpoint)
            upload.end("finished")
    return tracker.parent_id, tracker.finish()
