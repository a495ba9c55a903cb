"""Prints each pinned cell's id and rounds as JSON, by the flray in the current folder.

It runs in a checkout of the release too, so it uses only what that has.
"""

import json
from pathlib import Path

import torch
import yaml

from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.simulation.setup import Setup, shards_of
from tests.local import simulation_of

HERE = Path(__file__).parent


def pinned_cells():
    text = (HERE / "cells.yaml").read_text().replace("plugins.py", str(HERE / "plugins.py"))
    listed = yaml.safe_load(text)
    jobs = {name: load_job(listed["base"] | own) for name, own in listed["cells"].items()}
    return {name: prepare(job).cells[0] for name, job in jobs.items()}


def rounds_of(cell):
    setup = Setup(cell.config, cell.dataset, shards_of(cell.config, cell.dataset))
    for record, _ in simulation_of(setup).run():
        timeless = {k: v for k, v in record["metrics"].items() if not k.startswith("seconds/")}
        yield record | {"metrics": timeless, "time": None, "reads": None}


if __name__ == "__main__":
    torch.set_num_threads(1)
    cells = pinned_cells().items()
    print(json.dumps({name: {"id": c.id, "rounds": list(rounds_of(c))} for name, c in cells}))
