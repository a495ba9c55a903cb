"""Seconds a round: flray beside Flower, pfl and a bare PyTorch loop, on the same work, in turn."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from safetensors.torch import save_file

from benchmarks import peers
from benchmarks.timing import Timed, run, run_flray
from flray import registry
from flray.actors.startup import private_environment, private_folder
from flray.data.arrays import NAMES
from flray.data.dataset import Dataset
from flray.models.network import build_network
from flray.randomness import stream
from flray.tasks.classification import Classification

WORKLOADS = {
    "mlp-1000": {"model": "mlp", "clients": 1000, "per_round": 100, "rounds": 12},
    "mlp-100": {"model": "mlp", "clients": 100, "per_round": 10, "rounds": 20},
    "cnn-100": {"model": "cnn", "clients": 100, "per_round": 10, "rounds": 6},
}
QUIET_PEERS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def run_peer(module: str, work: dict[str, Any], launcher: Iterable[str] = ()) -> Timed:
    python = sys.executable if module == "bare" else peers.PYTHON
    with private_folder() as folder:
        settings = private_environment(folder) | QUIET_PEERS | {"RAY_TMPDIR": str(folder)}
        command = [python, *launcher, "-m", f"benchmarks.contenders.{module}"]
        return run(command, settings | {"BENCHMARK_WORK": json.dumps(work)})


def contenders(
    work: dict[str, Any], data: dict[str, Any], home: Path
) -> dict[str, Callable[[], Timed]]:
    job = {
        "data": data,
        "model": work["model"],
        "rounds": work["rounds"],
        "clients": {"count": work["clients"], "per_round": work["per_round"]},
        "evaluation": {"every": work["rounds"]},
        "tracking": {"save_model": False},  # it is saved after the last round
    }
    cores, tuned = len(os.sched_getaffinity(0)), work | {"tuned": True}
    torchrun = f"-m torch.distributed.run --nproc-per-node {cores} --master-addr 127.0.0.1".split()
    found = {
        "flray": partial(run_flray, job, home),
        "Flower": partial(run_peer, "with_flower", work),
        "pfl": partial(run_peer, "with_pfl", work, torchrun),
        "bare": partial(run_peer, "bare", tuned),
    }
    if work["model"] == "cnn":
        found["Flower-tuned"] = partial(run_peer, "with_flower", tuned)
        found["flray-she"] = partial(run_flray, job | {"encryption": "she"}, home)
        bf16 = {"training": {"precision": "bf16"}}
        found["flray-bf16"] = partial(run_flray, job | bf16, home)
    return found


def save_for_peers(dataset: Dataset, folder: Path) -> None:
    for name in NAMES:
        np.save(folder / f"{name}.npy", getattr(dataset, name))
    for name in ("mlp", "cnn"):
        network = build_network(
            registry.build("model", name, folder), Classification(), dataset, stream(0, "weights")
        )
        weights = {k: v.contiguous().clone() for k, v in network.module.state_dict().items()}
        save_file(weights, folder / f"{name}.safetensors")


def main(root: Path | None, scratch: Path, repeats: int, only: list[str]) -> None:
    """`only` may name workloads, contenders or both."""
    data = {"name": "mnist", "holdout": 0, "root": str(root.resolve()) if root else None}
    save_for_peers(registry.build("data", data, Path.cwd()).dataset(), scratch)
    for title in [name for name in WORKLOADS if name in only] or WORKLOADS:
        calls = contenders(WORKLOADS[title] | {"arrays": str(scratch)}, data, scratch / "home")
        chosen = [name for name in calls if name in only] or list(calls)
        runs: dict[str, list[Timed]] = {name: [] for name in chosen}
        print(title, flush=True)
        for name in chosen * repeats:
            runs[name].append(calls[name]())
            if len(runs[name]) == repeats:
                print_row(name, runs[name], runs[chosen[0]])


def print_row(name: str, runs: list[Timed], reference: list[Timed]) -> None:
    seconds, base = (median(each.round_seconds() for each in some) for some in (runs, reference))
    row = f"  {name:<13}{seconds:7.3f} s a round, {seconds / base:5.2f} x"
    if accuracy := runs[0].cells[0]["metrics"].get("accuracy"):
        start = median(each.moment_of("round 1/") for each in runs)
        row += f"; round 1 ends after {start:4.1f} s; accuracy {accuracy:.3f}"
    print(row, flush=True)
