"""Runs a job's cells with no Ray and no MLflow, several at once, on a machine that has only torch.

Each finished cell is a line of JSON: its id, its axes, its curves and its final hash. A cell that
the file holds already is left out.
"""

import argparse
import gc
import json
import multiprocessing
import os
import sys
import time
import traceback
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.convolutions import fast_convolutions
from flray.arithmetic.blocks import threads
from flray.cell.setup import Setup
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.grid.cells import Cell, prepare
from flray.labels import value_label
from flray.simulation.local import local_simulation

CURVES = ("accuracy", "f1", "success_rate", "attackers/accepted", "clipped_values")
CURVES += ("attackers/norm", "honest/norm")


@cache
def cells_of(job: tuple[str, ...]) -> list[Cell]:
    return [cell for cell in prepare(load_job(job[0], job[1:])).cells if not cell.incompatibility]


def _axes(cell: Cell) -> dict[str, str]:
    axes = {axis: value_label(value) for axis, value in cell.coordinates.items()}
    return axes | {"seed": str(cell.config.seed)}


def unfinished(cells: list[Cell], lines: list[dict[str, Any]]) -> list[int]:
    """Tables tell a file's cells apart by their axes, so these must stand for one setting."""
    ids = {frozenset(line["cell"].items()): line.get("id") for line in lines}
    for cell in cells:
        if ids.get(frozenset(_axes(cell).items()), cell.id) != cell.id:
            sys.exit(f"The file has '{cell.label}' from other settings or code. Use another --out.")
    done = set(ids.values())
    return [index for index, cell in enumerate(cells) if cell.id not in done]


def run_cell(task: tuple[tuple[str, ...], int, str]) -> dict[str, Any]:
    job, index, device = task
    cell, start = cells_of(job)[index], time.monotonic()
    with as_in_a_worker():
        simulation = local_simulation(Setup.of(cell.config, cell.dataset), torch.device(device))
        records = [progress.record for progress in simulation.run()]
    curves = {
        name: {r["round"]: round(r["metrics"][name], 5) for r in records if name in r["metrics"]}
        for name in CURVES
    }
    phases = {name for record in records for name in record["metrics"] if "seconds/" in name}
    return {
        "id": cell.id,
        "cell": _axes(cell),
        "device": device if device == "cpu" else torch.cuda.get_device_name(device),
        "curves": {name: curve for name, curve in curves.items() if curve},
        "model_sha256": records[-1]["final"]["model_sha256"],
        "seconds": time.monotonic() - start,
        **{name: sum(r["metrics"].get(name, 0) for r in records) for name in sorted(phases)},
    }


def try_cell(task: tuple[tuple[str, ...], int, str]) -> dict[str, Any] | None:
    """A cell that fails is left for the next run, and does not take the others with it."""
    try:
        return run_cell(task)
    except Exception:
        traceback.print_exc()
        return None


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.without_ray", description=__doc__)
    parser.add_argument("job", nargs="+", help="the file, and then any key=value")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--kernels", action="store_true", help="use benchmarks/convolutions")
    options = parser.parse_args()
    threads.set(max(len(os.sched_getaffinity(0)) // options.processes, 1))
    # A fork hangs in torch if the parent has started its threads.
    torch.set_num_threads(1)
    job = tuple(options.job)
    with options.out.open("a+") as out, fast_convolutions() if options.kernels else nullcontext():
        out.seek(0)
        waiting = unfinished(cells_of(job), [json.loads(line) for line in out])
        tasks = [(job, index, options.device) for index in waiting]
        gc.freeze()
        # Nothing here has touched the GPU yet, so a fork is safe, and saves each the imports.
        with multiprocessing.get_context("fork").Pool(options.processes) as pool:
            for cell in filter(None, pool.imap_unordered(try_cell, tasks)):
                print(json.dumps(cell | {"kernels": options.kernels}), file=out, flush=True)


if __name__ == "__main__":
    main()
