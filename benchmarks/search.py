"""What a search costs: a round of `adaptive` against each rule, beside one with no attack.

The cell is the leaderboard's, and runs in this process on one thread. The two rounds take turns.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import thread_time
from typing import Any

from benchmarks.peers import ROOT
from benchmarks.timing import WARM_UP_ROUNDS
from flray.actors.client_actor import keep_freed_memory
from flray.arithmetic import blocks
from flray.cell.setup import Setup
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.data.dataset import Dataset
from flray.simulation.local import local_simulation

RULES = ["lasa", "signguard", "alignins", "dnc", "flame", "median", "krum"]
PLUGIN = f"{ROOT}/examples/my_defense.py:NearMedian"
ROUNDS = 30
CELL = {
    "rounds": ROUNDS,
    "model": {"name": "mlp", "hidden": 32},
    "clients": {"count": 20, "attackers": 4},
    "training": {"steps": 5, "lr": 0.05},
    "evaluation": {"every": ROUNDS},
}


def round_seconds(values: dict[str, Any], dataset: Dataset) -> Iterator[float]:
    (variant,) = load_job(values).variants
    setup = Setup.of(variant.config, dataset)
    rounds = local_simulation(setup).run()
    for _ in range(ROUNDS - 1):  # the last one is scored
        start = thread_time()
        next(rounds)
        yield thread_time() - start


@as_in_a_worker()
def main(mnist: Path | None) -> None:
    data = {"name": "mnist", "normalize": True, "holdout": 1000}
    cell = CELL | {"data": data | ({"root": str(mnist.resolve())} if mnist else {})}
    dataset = load_job(cell).variants[0].config.data.dataset()
    keep_freed_memory()
    blocks.threads.set(1)
    print(f"{'ms of one core':<16}{'no attack':>10}{'adaptive':>10}{'ratio':>8}")
    for rule in (*RULES, PLUGIN):
        cells = (cell | {"defense": rule, "attack": attack} for attack in ("none", "adaptive"))
        turns = list(zip(*(round_seconds(each, dataset) for each in cells), strict=True))
        clean, attacked = (
            1000 * median(each) for each in zip(*turns[WARM_UP_ROUNDS:], strict=True)
        )
        name = rule.rpartition(":")[2]
        print(f"{name:<16}{clean:10.1f}{attacked:10.1f}{attacked / clean:8.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("--mnist", type=Path, help="the folder that holds MNIST/raw")
    main(parser.parse_args().mnist)
