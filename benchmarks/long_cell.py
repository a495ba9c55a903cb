"""Times a cell of many short rounds with all that is stored of it, and under `debug` with nothing.

The times are this process's CPU seconds. Run it as `python -m benchmarks.long_cell`.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import flray

CELL = {
    "data": {"name": "synthetic", "samples": 300, "test_samples": 60, "shape": [1, 6, 6]},
    "model": "logistic",
    "clients": {"count": 12, "malicious": 0.25},
    "training": {"steps": 1},
    "attack": "sign_flip",
    "defense": "krum",
    "evaluation": {"every": 100},
    "resources": {"actors": 1, "parallel_cells": 1},
    "tracking": {"save_model": False},
}


def cpu_seconds(name: str, rounds: int, debug: bool) -> float:
    start = time.process_time()
    flray.run(CELL | {"name": name, "rounds": rounds}, debug=debug)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.long_cell", description=__doc__)
    parser.add_argument("--rounds", type=int, default=50_000)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"FLRAY_HOME": home, "MLFLOW_TRACKING_URI": ""}
        cpu_seconds("warm", 2, debug=False)  # imports, kernels and the store's tables
        before = (database := Path(home, "mlflow.db")).stat().st_size
        bare, stored = (cpu_seconds("long", rounds, debug) for debug in (True, False))
        print(
            f"{rounds:,} rounds: {bare:.1f} s alone, and {stored:.1f} s stored, which is "
            f"{stored / bare:.2f} times as long. The database grew by "
            f"{(database.stat().st_size - before) / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    main()
