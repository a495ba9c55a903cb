"""Runs flray beside its peers, and prints medians and ratios. Use a quiet Linux machine."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import grids, peers, rounds, scale, search, start

PARTS = [
    "grids",
    "rounds",
    "search",
    "start",
    "aggregation",
    "encryption",
    "driver",
    "scale",
    "store",
]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"{', '.join(PARTS)}, or cross_check, lml_step or gpu"
    )
    parser.add_argument("--mnist", type=Path, help="the folder that holds MNIST/raw")
    parser.add_argument("--repeats", type=int, default=3, help="of each run in `rounds`")
    parser.add_argument("--only", nargs="+", default=[], help="such as cnn-100 flray Flower")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts or PARTS:
            print(f"== {part}", flush=True)
            if needs_peers := part in ("grids", "rounds", "aggregation", "cross_check"):
                peers.install()
            if part == "rounds":
                rounds.main(options.mnist, Path(scratch), options.repeats, options.only)
            elif part == "grids":
                grids.main(options.mnist, Path(scratch), options.only)
            elif part == "search":
                search.main(options.mnist)
            elif part == "start":
                start.main(Path(scratch), options.repeats)
            elif part == "scale":
                scale.main(Path(scratch), options.only)
            else:
                python = peers.PYTHON if needs_peers else sys.executable
                subprocess.run([python, "-m", f"benchmarks.{part}"], cwd=peers.ROOT, check=True)


if __name__ == "__main__":
    main()
