"""Runs a job of jobs/methods in this process, and prints each seed's figures."""

import argparse
import time
from typing import Any

import pandas as pd

from benchmarks.replication.output import print_table
from flray.cell.setup import Setup
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.grid.cells import Cell, prepare
from flray.simulation.local import local_simulation


def measure(cell: Cell) -> dict[str, Any]:
    """In percent."""
    config = cell.config
    with as_in_a_worker():
        simulation = local_simulation(Setup.of(config, cell.dataset))
        rounds = pd.DataFrame(progress.record["metrics"] for progress in simulation.run())
    last = rounds.iloc[-1]
    found = {"accuracy": last["accuracy"], "success": last.get("success_rate")}
    if "success_rate" in rounds:
        found["success, mean"] = rounds["success_rate"].mean()
        found["success at the stop"] = rounds["success_rate"].get((config.attack.stop or 0) - 1)
    found |= {name: last[name] for name in rounds if name.startswith("probe/")}
    for side in ("attackers", "honest"):
        if f"{side}/accepted" in rounds and last[f"{side}/present"]:
            rejected = 1 - rounds[f"{side}/accepted"] / rounds[f"{side}/present"]
            found |= {f"{side} rejected": rejected.mean(), f"{side}, at last": rejected.iloc[-1]}
    if "attackers/norm" in rounds:
        found["norm, of the honest"] = (rounds["attackers/norm"] / rounds["honest/norm"]).median()
    return {name: 100 * value for name, value in found.items() if value is not None}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.methods", description=__doc__)
    parser.add_argument("job", nargs="+", help="the file, and then any key=value")
    file, *overrides = parser.parse_args().job
    cells = [cell for cell in prepare(load_job(file, overrides)).cells if not cell.incompatibility]
    scores = pd.DataFrame(map(measure, cells))
    groups = [" ".join(w for w in cell.label.split() if "seed=" not in w) for cell in cells]
    by_seed = scores.groupby(groups, sort=False)
    table = by_seed.agg(lambda values: ", ".join(f"{value:.1f}" for value in values.dropna()))
    print_table(f"{file}, {time.process_time():.0f} s of CPU", table.reset_index(names="cell"))


if __name__ == "__main__":
    main()
