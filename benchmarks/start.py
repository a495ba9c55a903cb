"""Seconds from the command to the end of a small job's first round, beside the released commit."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.peers import ROOT
from benchmarks.release import checkout
from benchmarks.timing import run


def main(scratch: Path, repeats: int) -> None:
    (job := scratch / "small.yaml").write_text("rounds: 3")
    seconds: dict[Path, list[tuple[float, ...]]] = {checkout(scratch): [], ROOT: []}
    for _ in range(repeats + 1):  # the first of each compiles its modules
        for folder, found in seconds.items():
            settings = {"FLRAY_HOME": tempfile.mkdtemp(dir=scratch), "PYTHONPATH": str(folder)}
            command = [sys.executable, "-m", "flray", "run", job, "--json"]
            first, again = (run(command, settings, cwd=folder) for _ in range(2))
            found.append((first.moment_of("round 1/"), first.seconds, again.seconds))
    then, now = (map(median, zip(*found[1:], strict=True)) for found in seconds.values())
    for title, a, b in zip(("round 1", "the end", "all finished"), then, now, strict=True):
        print(f"{title:<14}{a:5.1f} s, now {b:4.1f} s: {b / a:.2f} x")
