"""The part of this machine that flray may use."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

import psutil

from flray.actors import ray_internals

MEGABYTE = 1 << 20


class Gpus(NamedTuple):
    cards: int = 0
    memory: float = 0
    """Of the smallest."""
    problem: str = ""


def cpus() -> int:
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return allowed_cpus(len(affinity), ray_internals.cpus_of_container(), os.environ)


def allowed_cpus(affinity: int, quota: float, environment: Mapping[str, str]) -> int:
    """The least of `taskset`'s, a container's and Slurm's, which need not bind its jobs."""
    slurm = environment.get("SLURM_CPUS_PER_TASK") or environment.get("SLURM_CPUS_ON_NODE", "")
    return max(int(min(affinity or inf, quota, int(slurm) if slurm.isdigit() else inf)), 1)


def memory() -> float:
    return min(psutil.virtual_memory().total, slurm_memory(cpus(), os.environ))


def slurm_memory(cpus: int, environment: Mapping[str, str]) -> float:
    """Slurm's 0 is all of the node."""
    per_node, per_cpu = (environment.get(f"SLURM_MEM_PER_{key}", "") for key in ("NODE", "CPU"))
    megabytes = (
        int(per_node) if per_node.isdigit() else cpus * int(per_cpu) if per_cpu.isdigit() else 0
    )
    return megabytes * MEGABYTE or inf


def gpus() -> Gpus:
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
            memories = [torch.cuda.get_device_properties(card).total_memory for card in cards]
        except RuntimeError as error:
            return usable_gpus([], [str(error)])
    return usable_gpus(memories, [str(warning.message) for warning in caught])


def usable_gpus(memories: Sequence[float], complaints: Sequence[str]) -> Gpus:
    """From the cards that torch could open, and what it said while it tried."""
    if memories:
        return Gpus(len(memories), min(memories))
    if not complaints:
        return Gpus()
    cause = re.split(r"\.\s|\n", complaints[0])[0].removeprefix("CUDA initialization: ")
    return Gpus(
        problem=f"torch cannot use this machine's GPUs ({cause}): update the driver, or install "
        "a torch that is built for it."
    )


def ray_resources() -> dict[str, int]:
    """For a Ray that flray starts. Ray ignores `taskset` and Slurm, and counts any kind of GPU."""
    limits = {"num_cpus": cpus()} | ({} if gpus().cards else {"num_gpus": 0})
    if (allowed := memory()) < psutil.virtual_memory().total:
        limits["object_store_memory"] = int(0.3 * allowed)
    return limits
