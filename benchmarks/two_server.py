"""What a round of the cnn with 20 clients and Krum costs under two servers, beside a plain one."""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any

from benchmarks.timing import run_flray
from flray.cell.setup import Setup
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.config.schema import Config
from flray.simulation.local import local_simulation

TRAINING = {"10-steps": {"steps": 10}, "1-epoch": {"epochs": 1}}
SCHEMES = ("none", "two_server")
ROUNDS = 6


def job_of(mnist: Path | None, training: dict[str, int], encryption: str) -> dict[str, Any]:
    generated = {"name": "synthetic", "samples": 60_000, "shape": [1, 28, 28]}
    return {
        "rounds": ROUNDS,
        "data": {"name": "mnist", "root": str(mnist.resolve())} if mnist else generated,
        "model": "cnn",
        "clients": {"count": 20},
        "training": training,
        "defense": "krum",
        "encryption": encryption,
        "evaluation": {"every": ROUNDS},
        "tracking": {"save_model": False},
    }


def in_one_process(configs: list[Config], rounds: int) -> list[float]:
    """CPU seconds of a round after the first. The cells take turns, to meet the same machine."""
    runs, dataset = [], configs[0].data.dataset()
    seconds: list[list[float]] = [[] for _ in configs]
    with as_in_a_worker():
        for config in configs:
            simulation = local_simulation(Setup.of(config, dataset))
            runs.append(simulation.run())
        for _ in range(rounds):
            for run, own in zip(runs, seconds, strict=True):
                start = process_time()
                next(run)
                own.append(process_time() - start)
    return [median(own[1:]) for own in seconds]


def main(mnist: Path | None, scratch: Path, only: list[str]) -> None:
    for name in [each for each in TRAINING if each in only] or TRAINING:
        jobs = [job_of(mnist, TRAINING[name], scheme) for scheme in SCHEMES]
        if "ray" not in only:
            configs = [load_job(job).variants[0].config for job in jobs]
            _print(f"{name}, CPU time in one process", *in_one_process(configs, ROUNDS - 2))
        if "process" not in only:
            runs = (run_flray(job, scratch / "two-server") for job in jobs)
            _print(f"{name}, by `flray run`", *(run.round_seconds() for run in runs))


def _print(title: str, plain: float, shared: float) -> None:
    ratio = shared / plain
    print(f"  {title}: plain {plain:.2f} s, two servers {shared:.2f} s, {ratio:.2f} x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="the folder that holds MNIST/raw")
    parser.add_argument("--only", nargs="+", default=[], choices=[*TRAINING, "process", "ray"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(options.mnist, Path(folder), options.only)
