"""Seconds a round beside the released commit, on the same work, in turn."""

import subprocess
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers import ROOT
from benchmarks.timing import run_flray

RELEASE = "fca9bca"
FEW = {"count": 100, "per_round": 10}
ATTACKED = {"clients": {"count": 100, "per_round": 20, "malicious": 0.2}, "rounds": 60}
SHORT = {"training": {"steps": 1}}
WORKLOADS: dict[str, dict[str, Any]] = {
    "mlp-1000": {"clients": {"count": 1000, "per_round": 100}, "rounds": 40},
    "mlp-100": {"clients": FEW, "rounds": 40},
    "cnn-100": {"clients": FEW, "model": "cnn", "training": {"steps": 4}, "rounds": 12},
    "alie-trimmed-mean": ATTACKED | SHORT | {"attack": "alie", "defense": "trimmed_mean"},
    "adaptive-krum": ATTACKED | SHORT | {"attack": "adaptive", "defense": "krum", "rounds": 25},
    "ppbrfl-she": ATTACKED | SHORT | {"defense": "ppbrfl", "encryption": "she", "rounds": 20},
}


def main(root: Path | None, scratch: Path, repeats: int, only: list[str]) -> None:
    release = scratch / RELEASE
    release.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    data = {"name": "mnist", "root": str(root.resolve()) if root else None}
    for title in [name for name in WORKLOADS if name in only] or WORKLOADS:
        job = WORKLOADS[title] | {"data": data, "tracking": {"save_model": False}}
        job["evaluation"] = {"every": job["rounds"]}
        seconds: dict[Path, list[float]] = {release: [], ROOT: []}
        for repeat in range(repeats):  # each goes first in turn, since the machine's speed drifts
            for checkout in list(seconds)[:: -1 if repeat % 2 else 1]:
                timed = run_flray(job, scratch / "home", checkout=checkout)
                seconds[checkout].append(timed.round_seconds())
        then, now = map(median, seconds.values())
        pairs = ", ".join(f"{b / a:.2f}" for a, b in zip(*seconds.values(), strict=True))
        print(
            f"{title:<20}{then:7.3f} s, now {now:.3f} s: {now / then:.2f} x ({pairs})", flush=True
        )
