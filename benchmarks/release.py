"""Seconds a round beside the released commit, on the same work.

Each side has a Ray of its own, and they take one round each in turn: a shared machine's speed
drifts by more between two whole runs than the difference that is looked for.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks.peers import ROOT

RELEASE = "fca9bca"
WARM_UP_ROUNDS = 3
FEW = {"clients": {"count": 100, "per_round": 10}}
ATTACKED = {"clients": {"count": 100, "per_round": 20, "malicious": 0.2}, "training": {"steps": 1}}
WORKLOADS: dict[str, dict[str, Any]] = {
    "mlp-1000": {"clients": {"count": 1000, "per_round": 100}, "rounds": 100},
    "mlp-100": FEW | {"rounds": 100},
    "cnn-100": FEW | {"model": "cnn", "training": {"steps": 2}, "rounds": 40},
    "alie-trimmed-mean": ATTACKED
    | {"attack": {"name": "alie", "z": None}, "defense": "trimmed_mean", "rounds": 100},
    "adaptive-krum": ATTACKED | {"attack": "adaptive", "defense": "krum", "rounds": 40},
    "ppbrfl-she": ATTACKED | {"defense": "ppbrfl", "encryption": "she", "rounds": 40},
}


def ask(side: subprocess.Popen[str], line: str = "") -> float:
    print(line, file=side.stdin, flush=True)
    return float(next(answer for answer in side.stdout if answer.startswith("took "))[5:])


def checkout(scratch: Path) -> Path:
    """Of the release."""
    (release := scratch / RELEASE).mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    return release


def main(root: Path | None, scratch: Path, only: list[str]) -> None:
    release = checkout(scratch)
    data = {"name": "mnist", "root": str(root.resolve()) if root else None}
    command = [sys.executable, ROOT / "benchmarks" / "contenders" / "round_by_round.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        sides = [
            stack.enter_context(
                subprocess.Popen(command, cwd=at, env=os.environ | {"PYTHONPATH": str(at)}, **pipes)
            )
            for at in (release, ROOT)
        ]
        for title in [name for name in WORKLOADS if name in only] or WORKLOADS:
            rounds = WORKLOADS[title]["rounds"]
            job = WORKLOADS[title] | {"data": data, "evaluation": {"every": rounds}}
            for side in sides:
                ask(side, json.dumps(job))
            pairs = [[ask(side) for side in sides] for _ in range(rounds - 1)][WARM_UP_ROUNDS:-1]
            then, now = map(median, zip(*pairs, strict=True))
            low, ratio, high = quantiles(b / a for a, b in pairs)
            print(
                f"{title:<20}{then:7.3f} s, now {now:.3f} s: {ratio:.2f} x "
                f"(quartiles {low:.2f} to {high:.2f})",
                flush=True,
            )
