"""Times a rerun with nothing to do, `flray.load` and `flray report` on two large stores.

One seed of a grid is run, and its runs are then cloned for the other seeds. The times are CPU
seconds of whole processes, imports included. Run it as `python -m benchmarks.store`.
"""

import argparse
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parents[1]
AXES = {
    "attack": ["none", "sign_flip", "ipm", "label_flip"],
    "defense": ["fedavg", "median", "trimmed_mean", "krum", "geometric_median"],
}
SETTINGS = len(AXES["attack"]) * len(AXES["defense"])
FLRAY = ["-m", "flray"]
TASKS = {
    "rerun": [*FLRAY, "run", "job.json"],
    "load": ["-c", "import flray; flray.load('large')"],
    "report": [*FLRAY, "report", "large"],
}


def job(cells: int) -> dict[str, Any]:
    return {
        "name": "large",
        "rounds": 10,
        "data": {"name": "synthetic", "samples": 300, "test_samples": 60, "shape": [1, 6, 6]},
        "model": "logistic",
        "clients": {"count": 8, "malicious": 0.25},
        "tracking": {"save_pictures": False, "save_model": False},
        "grid": AXES | {"seed": list(range(cells // SETTINGS))},
    }


def clone() -> None:
    """Gives each cell of the job a copy of its first seed's run, under its own tags."""
    from flray.config.job import load_job
    from flray.grid.cells import prepare
    from flray.tracking import description, schema
    from flray.tracking.lines import lines_of
    from flray.tracking.parents import open_parent
    from flray.tracking.store import open_store

    grid = prepare(load_job("job.json"))
    cells, lines = grid.cells, lines_of(grid.cells)
    with closing(sqlite3.connect("home/mlflow.db")) as database, database:
        database.execute(
            "PRAGMA cache_size = -1000000"
        )  # in KiB: the indices are written at random
        stored = dict(
            database.execute("SELECT value, run_uuid FROM tags WHERE key = ?", [schema.CELL_ID])
        )
        first = {lines[cell.id]: stored[cell.id] for cell in cells if not cell.config.seed}
        copies = {}
        for table in ("runs", "params", "tags", "metrics", "latest_metrics"):
            names = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
            own = {"run_uuid": ":new", "artifact_uri": "replace(artifact_uri, :old, :new)"}
            values = ", ".join(own.get(name, name) for name in names)
            copies[table] = (
                f"INSERT INTO {table} SELECT {values} FROM {table} WHERE run_uuid = :old"
            )
        change = "UPDATE {} SET value = ? WHERE key = ? AND run_uuid = ?"
        for cell in (cell for cell in cells if cell.id not in stored):
            ids = {"old": first[lines[cell.id]], "new": uuid.uuid4().hex}
            for copy in copies.values():
                database.execute(copy, ids)
            database.execute(change.format("params"), [cell.config.seed, "seed", ids["new"]])
            tags = description.tags(cell, "", lines[cell.id])
            database.executemany(
                change.format("tags"), [(v, k, ids["new"]) for k, v in tags.items()]
            )
    store = open_store(Path("home").resolve())
    experiment_id = store.experiment("large").experiment_id
    parent = open_parent(store, experiment_id, grid, [], True, time.time()).run_id
    with closing(sqlite3.connect("home/mlflow.db")) as database, database:
        database.execute("UPDATE tags SET value = ? WHERE key = ?", [parent, schema.PARENT])
        database.execute("DELETE FROM tags WHERE key LIKE 'flray.grid.%'")  # the first seed's


def cpu_seconds(folder: Path, arguments: list[str]) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    env = os.environ | {"PYTHONPATH": str(ROOT), "FLRAY_HOME": str(folder / "home")}
    env |= {"MLFLOW_TRACKING_URI": "", "MLFLOW_DISABLE_TELEMETRY": "true"}
    before, command = used(), [sys.executable, "-P", *arguments]
    ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stderr)
    return used() - before


def fill(folder: Path, cells: int) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "job.json").write_text(json.dumps(job(SETTINGS)))
        cpu_seconds(folder, TASKS["rerun"])
        (folder / "job.json").write_text(json.dumps(job(cells)))
        cpu_seconds(folder, [__file__, "--clone"])
        cpu_seconds(folder, TASKS["rerun"])  # it ends the grid, and writes its report


def compare(scratch: Path, cells: int, more_cells: int, repeats: int, only: list[str]) -> None:
    stores = {scratch / str(size): size for size in (cells, more_cells)}
    for folder, size in stores.items():
        fill(folder, size)
    for task in only:
        turns = [[cpu_seconds(folder, TASKS[task]) for folder in stores] for _ in range(repeats)]
        smaller, larger = map(median, zip(*turns, strict=True))
        print(
            f"{task:<8}{cells:,} cells: {smaller:4.1f} s. {more_cells:,} cells: {larger:4.1f} s, "
            f"{larger / smaller:.1f} times as long.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.store", description=__doc__)
    parser.add_argument("--cells", type=int, nargs=2, default=[2_000, 10_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--keep", type=Path, help="a folder for the stores, to use them again")
    parser.add_argument("--clone", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.clone:
        clone()
        return
    with tempfile.TemporaryDirectory() as scratch:
        compare(
            (options.keep or Path(scratch)).resolve(), *options.cells, options.repeats, options.only
        )


if __name__ == "__main__":
    main()
