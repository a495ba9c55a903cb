"""Runs one round for each line of input, on real actors; a line of JSON starts a new cell.

It runs in a checkout of the release too.
"""

import json
import sys
from time import perf_counter

import ray
import torch
from threadpoolctl import threadpool_limits

from flray.actors import startup
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.grid.plan import ActorSize, Allocation

try:
    from flray.actors.lane import Lane as CellRunner

    def parcel(dataset: object) -> object:
        return [ray.put(dataset)]

except ImportError:
    from flray.actors.cell_runner import CellRunner
    from flray.actors.pool import Parcel

    def parcel(dataset: object) -> object:
        return Parcel(dataset)


def main() -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1), startup.connect(None):
        here = ray.get_runtime_context().get_node_id()
        runner = CellRunner(0, Allocation("", 2, ActorSize(0, 0), (here, here)), [], wait=600)
        for line in sys.stdin:
            if line.strip():
                (cell,) = prepare(load_job(json.loads(line))).cells
                rounds = runner.run(cell.config, parcel(cell.dataset), None)
            start = perf_counter()
            next(rounds)
            print("took", perf_counter() - start, flush=True)
        runner.close()


if __name__ == "__main__":
    main()
