"""What a server pays for each actor and each update, and how the crypto pool scales."""

from itertools import product
from statistics import median
from time import process_time
from typing import Any

import numpy as np
import ray
import torch

from flray.actors import startup
from flray.actors.cell_runner import CellRunner
from flray.actors.pool import SharedValue
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.grid.plan import ActorSize, Allocation

ROUNDS = 12
JOB = {
    "data": {"name": "synthetic", "shape": [1, 28, 28]},
    "rounds": ROUNDS,
    "training": {"steps": 1},
    "evaluation": {"every": ROUNDS},
}


def allocation(actors: int, crypto_workers: int = 0) -> Allocation:
    here = ray.get_runtime_context().get_node_id()
    return Allocation("", actors, ActorSize(0, 0), (here,) * crypto_workers)


def rounds_of(runner: CellRunner, **values: Any) -> list[dict[str, float]]:
    """The metrics of the rounds in the middle, each with the CPU time of this process."""
    (cell,) = prepare(load_job(JOB | values)).cells
    rounds, before = [], process_time()
    for progress in runner.run(cell.config, SharedValue(cell.dataset), None):
        rounds.append(progress.record["metrics"] | {"cpu": process_time() - before})
        before = process_time()
    return rounds[2:-1]


def server_cost(runner: CellRunner) -> None:
    points = list(product((4, 2, 1), (20, 120)))
    costs: dict[str, list[float]] = {"fedavg": [], "median": []}
    for (actors, updates), defense in product(points, costs):
        runner.allocate(allocation(actors))
        rounds = rounds_of(runner, defense=defense, clients={"count": 200, "per_round": updates})
        costs[defense].append(median(each["cpu"] for each in rounds))
    print("the server's CPU time a round, fitted, for the mlp's 159,010 parameters")
    for defense, measured in costs.items():
        fit = np.linalg.lstsq(np.c_[np.ones(len(points)), points], measured)[0] * 1000
        print(f"  {defense:<7} {fit[0]:.1f} ms + {fit[1]:.2f} an actor + {fit[2]:.3f} an update")


def pool_throughput(runner: CellRunner) -> None:
    print("million values a second through the crypto pool, with the server's adding")
    for workers in (2, 1):
        runner.allocate(allocation(1, workers))
        rounds = rounds_of(runner, encryption="she", clients={"count": 30}, rounds=8)
        spent = median(each["seconds/encrypt"] + each["seconds/aggregate"] for each in rounds)
        print(f"  {workers} workers: {30 * 159_010 / spent / 1e6:.1f}")


def main() -> None:
    torch.set_num_threads(1)
    with startup.connect(None):
        runner = CellRunner(0, allocation(4), [], wait=600)
        server_cost(runner)
        pool_throughput(runner)
        runner.close()


if __name__ == "__main__":
    main()
