"""ByzFL's own benchmark runner, on the config.json in the folder that is given."""

import json
import os
import sys
from pathlib import Path

import torch
from byzfl import run_benchmark


def main(folder: str, jobs: str) -> None:
    os.chdir(folder)
    torch.set_num_threads(len(os.sched_getaffinity(0)) // int(jobs))
    run_benchmark(int(jobs))
    cells = [
        {"seconds": float(path.read_text()), "accuracy": accuracy_beside(path)}
        for path in sorted(Path("results").glob("*/train_time*"))
    ]
    print(json.dumps(cells))


def accuracy_beside(times: Path) -> float | None:
    path = times.with_name(times.name.replace("train_time", "test_accuracy"))
    return float(path.read_text().split(",")[-1]) if path.exists() else None


if __name__ == "__main__":
    main(*sys.argv[1:])
