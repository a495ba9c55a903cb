"""Seconds from the command to the end of a small job's first round, and to its table."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.timing import run


def main(scratch: Path, repeats: int) -> None:
    (job := scratch / "small.yaml").write_text("rounds: 3")
    command, seconds = [sys.executable, "-m", "flray", "run", job, "--json"], []
    for _ in range(repeats + 1):  # the first compiles the modules, and does not count
        settings = {"FLRAY_HOME": tempfile.mkdtemp(dir=scratch)}
        first, again = (run(command, settings) for _ in range(2))
        seconds.append((first.moment_of("round 1/"), first.seconds, again.seconds))
    for title, *each in zip(("round 1", "the end", "all finished"), *seconds[1:], strict=True):
        print(f"{title:<14}{median(each):5.1f} s")
