"""The jobs of jobs/time."""

from pathlib import Path

import pandas as pd

from benchmarks.replication.grids import load
from benchmarks.replication.output import print_pivot

ACCURACIES = (85, 90, 92)


def speeds(_: Path) -> None:
    grid, rows = load("time-speeds"), []
    for cell in grid.cells.itertuples():
        accuracy, seconds = (grid.series(cell.run, m) for m in ("accuracy", "simulated_seconds"))
        found = {
            f"seconds to {goal}%": seconds.get(accuracy.index[100 * accuracy >= goal].min())
            for goal in ACCURACIES
        }
        found |= {"accuracy at the end": cell.accuracy, "staleness": cell.staleness}
        rows += [{"case": cell.case, "figure": name, "value": v} for name, v in found.items()]
    table = pd.DataFrame(rows).astype({"value": float})
    print_pivot("By seed", table, ["case"], "figure", "value", _each)


def attackers(_: Path) -> None:
    cells, rows = load("time-attackers").cells, ["protocol.concurrency", "attack"]
    print_pivot("Accuracy by seed", cells, rows, "defense", text=_each)
    attacked = cells.dropna(subset="attacker_share")
    attacked = attacked.assign(share=100 * attacked.attacker_share)
    print_pivot("The attackers' share of a buffer", attacked, rows, "defense", "share", _each)


def _each(values: pd.Series) -> str:
    return ", ".join(f"{value:.1f}" for value in values)
