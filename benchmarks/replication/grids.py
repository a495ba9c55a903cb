"""A stored grid as a table with a row for each finished cell."""

import json
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import flray
from flray.home import flray_home
from flray.labels import value_label
from flray.tasks.scores import CLASSIFICATION
from flray.tracking import schema
from flray.tracking.history import newest_grid
from flray.tracking.store import Store, open_store


@dataclass(frozen=True)
class Grid:
    store: Store
    cells: pd.DataFrame
    """The axes, `run`, `flags` and the summary; scores but the loss are in percent."""

    def series(self, run: str, metric: str) -> pd.Series:
        return pd.Series(self.store.series(run, metric), dtype=float)

    def mean_curve(self, cells: pd.DataFrame) -> pd.Series:
        """Accuracy by round in percent, averaged over these cells."""
        return 100 * pd.concat([self.series(run, "accuracy") for run in cells.run], axis=1).mean(
            axis=1
        )

    def clients(self, run: str) -> pd.DataFrame:
        with tempfile.TemporaryDirectory() as folder:
            return pd.read_csv(self.store.client.download_artifacts(run, "clients.csv", folder))


def load(name: str) -> Grid:
    """A seed with a missing cell is left out, so that all means are over the same seeds."""
    store = open_store(flray_home())
    parent = store.client.get_run(newest_grid(store, name).run_id)
    with tempfile.TemporaryDirectory() as folder:
        path = store.client.download_artifacts(parent.info.run_id, schema.MANIFEST, folder)
        planned = json.loads(Path(path).read_text("utf-8"))["cells"]
    runs = store.runs(parent.info.experiment_id)
    finished = {
        run.data.tags.get(schema.CELL_ID): run
        for run in runs
        if run.data.tags.get(schema.STATUS) == "finished"
    }
    rows, broken = [], set()
    for entry in planned:
        if not (run := finished.get(entry["id"])):
            broken.add(entry["seed"])
            continue
        row = {axis: value_label(value) for axis, value in entry["cell"].items()}
        row |= {"seed": entry["seed"], "run": run.info.run_id}
        row["flags"] = run.data.tags.get(schema.FLAGS, "")
        for key, value in run.data.metrics.items():
            if (metric := key.removeprefix(schema.SUMMARY)) != key:
                is_share = CLASSIFICATION.is_evaluated(metric) and metric != "loss"
                row[metric] = 100 * value if is_share else value
        rows.append(row)
    rows = [row for row in rows if row["seed"] not in broken]
    if not rows:
        sys.exit(f"No seed of '{name}' has all its cells finished.")
    print(f"{name}: {len(rows)} cells, seeds {sorted({row['seed'] for row in rows})}\n")
    return Grid(store, pd.DataFrame(rows))


def curves(name: str, files: list[Path], metric: str = "accuracy") -> pd.DataFrame:
    """A score by round, from the experiment or else from the curves saved in `results`."""
    if not files:
        return flray.load(name).curves(metric).drop(columns="metric")
    cells = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    for axes, count in Counter(frozenset(each["cell"].items()) for each in cells).items():
        if count > 1:
            sys.exit(f"The files have {count} runs of {dict(sorted(axes))}. Keep one of them.")
    return pd.DataFrame(
        each["cell"] | {"round": int(round), "value": value}
        for each in cells
        for round, value in each["curves"].get(metric, {}).items()
    )


def with_change(cells: pd.DataFrame, axis: str, reference: str, same: list[str]) -> pd.DataFrame:
    """Adds `change`: accuracy less that of the same seed's cell with `reference` on `axis`."""
    keys = ["seed", *same]
    base = cells[cells[axis] == reference].set_index(keys).accuracy.rename("base")
    joined = cells.join(base, on=keys)
    return joined.assign(change=joined.accuracy - joined.base)
