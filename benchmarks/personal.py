"""Personal heads at scale: a run's memory, a round's time, and what its checkpoints write."""

import argparse
import tempfile
from pathlib import Path
from time import process_time

from benchmarks.scale import peak
from benchmarks.timing import run_flray
from flray.cell.setup import Setup
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.simulation import loop
from flray.simulation.local import local_simulation
from flray.state import checkpoint

MB = 1e6


def job(root: Path, clients: int, per_round: int, rounds: int) -> dict:
    return {
        "data": {"name": "mnist", "root": str(root)},
        "algorithm": "fedper",
        "clients": {"count": clients, "per_round": per_round},
        "training": {"steps": 1, "batch_size": 5},
        "rounds": rounds,
        "evaluation": {"every": rounds},
    }


def in_process(values: dict) -> None:
    """With a checkpoint in every round."""
    (cell,) = prepare(load_job(values)).cells
    simulation, start = local_simulation(Setup.of(cell.config, cell.dataset)), process_time()
    written = [len(progress.checkpoint or b"") for progress in simulation.run()]
    seconds, whole = process_time() - start, len(checkpoint.dumps(simulation.state.as_tree()))
    late = written[len(written) // 2 :]
    print(
        f"{values['clients']}, {len(written)} rounds: {len(simulation.state.clients):,} heads, "
        f"{seconds:.1f} CPU s; the state has {whole / MB:.1f} MB, and a checkpoint of the second "
        f"half writes {sum(late) / len(late) / MB:.2f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.personal", description=__doc__)
    parser.add_argument("mnist", type=Path, help="the folder that holds MNIST/raw")
    root = parser.parse_args().mnist
    loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE = 0, float("inf")
    with as_in_a_worker():
        for size in ((10_000, 100, 20), (50_000, 100, 20), (10_000, 100, 100)):
            in_process(job(root, *size))
    with tempfile.TemporaryDirectory() as home:
        timed = run_flray(job(root, 10_000, 10_000, 1), Path(home), watch=True)
    print(f"flray run, all 10,000 clients in one round: {peak(timed)}")


if __name__ == "__main__":
    main()
