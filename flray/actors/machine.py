"""The part of this machine that flray may use."""

import os
import re
import shutil
import warnings
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

import psutil

from flray.actors import ray_internals
from flray.memory import memory_limit

MEGABYTE = 1 << 20
STORE_SHARE = 0.3  # of the memory, as Ray takes it
LARGEST_STORE_ON_DISK = 10**10  # Ray refuses a larger one that does not fit /dev/shm
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
OLD_CARDS = {
    "K80": (3, 7),
    "M60": (5, 2),
    "P100": (6, 0),
    "P4": (6, 1),
    "P40": (6, 1),
    "V100": (7, 0),
}
"""The compute capability of the cards that current builds of torch have dropped, by Ray's name."""


class Gpus(NamedTuple):
    usable: tuple[int, ...] = ()
    """The cards that torch can use, by its numbers for them."""
    memory: float = 0
    """The memory of the smallest of those."""
    problem: str = ""


def cpus() -> int:
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return allowed_cpus(len(affinity), ray_internals.cpus_of_container(), os.environ)


def allowed_cpus(affinity: int, quota: float, environment: Mapping[str, str]) -> int:
    """The least of the CPUs that `taskset`, a container and Slurm allow."""
    slurm = environment.get("SLURM_CPUS_PER_TASK") or environment.get("SLURM_CPUS_ON_NODE", "")
    return max(int(min(affinity or inf, quota, int(slurm) if slurm.isdigit() else inf)), 1)


def memory() -> float:
    return min(memory_limit(), slurm_memory(cpus(), os.environ))


def slurm_memory(cpus: int, environment: Mapping[str, str]) -> float:
    """The memory that Slurm allows. Its 0 means no limit."""
    per_node, per_cpu = (environment.get(f"SLURM_MEM_PER_{key}", "") for key in ("NODE", "CPU"))
    megabytes = (
        int(per_node) if per_node.isdigit() else cpus * int(per_cpu) if per_cpu.isdigit() else 0
    )
    return megabytes * MEGABYTE or inf


def gpus() -> Gpus:
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            cards = [torch.cuda.get_device_properties(number) for number in range(count)]
        except RuntimeError as error:
            return _none_opens(str(error))
    if not cards:
        return _none_opens(str(caught[0].message)) if caught else Gpus()
    # torch opens a card that it has no kernels for, and fails at the first computation.
    built_for = _built_for()
    fits = [not built_for or has_kernels(built_for, card.major, card.minor) for card in cards]
    usable = tuple(number for number in range(count) if fits[number])
    left_out = dict.fromkeys(
        f"{card.name} (sm_{card.major}{card.minor})"
        for number, card in enumerate(cards)
        if not fits[number]
    )
    problem = (
        f"torch has no kernels for this machine's {' and '.join(left_out)}, only for "
        f"{', '.join(built_for)}: install a torch that is built for it."
    )
    memory = min((cards[number].total_memory for number in usable), default=0)
    return Gpus(usable, memory, problem if left_out else "")


def problem_with_card(name: str) -> str:
    """Why torch cannot use another node's card, if so. All nodes are taken to have one torch."""
    built_for = _built_for() if name in OLD_CARDS else []
    if not built_for or has_kernels(built_for, *OLD_CARDS[name]):
        return ""
    return (
        f"torch has no kernels for the cluster's {name}, only for {', '.join(built_for)}: install "
        "a torch that is built for it."
    )


def _built_for() -> list[str]:
    import torch

    return torch.cuda.get_arch_list() if torch.version.cuda else []


def has_kernels(built_for: Sequence[str], major: int, minor: int) -> bool:
    """A binary (`sm_`) runs on later cards of its generation, and PTX on all later cards.

    The suffix `a` keeps either to its own card, and `f` to its generation.
    """
    for kind, version, suffix in re.findall(r"(sm|compute)_(\d+)([af]?)", " ".join(built_for)):
        first = divmod(int(version), 10)
        last = first if suffix == "a" else (first[0] if kind == "sm" or suffix else inf, inf)
        if first <= (major, minor) <= last:
            return True
    return False


def _none_opens(complaint: str) -> Gpus:
    cause = re.split(r"\.\s|\n", complaint)[0].removeprefix("CUDA initialization: ")
    return Gpus(
        problem=f"torch cannot use this machine's GPUs ({cause}): update the driver, or install "
        "a torch that is built for it."
    )


def only_usable_gpus() -> dict[str, str]:
    """The variables that hide unusable cards from Ray, on a machine that has both kinds."""
    usable, _, problem = gpus()
    if not (usable and problem):
        return {}
    names = os.environ[VISIBLE_GPUS].split(",") if VISIBLE_GPUS in os.environ else None
    return {VISIBLE_GPUS: ",".join(names[number] if names else str(number) for number in usable)}


def ray_resources() -> dict[str, int]:
    """The limits to start Ray with, since it ignores `taskset` and Slurm and counts any GPU."""
    limits = {"num_cpus": cpus()} | ({} if gpus().usable else {"num_gpus": 0})
    if (allowed := memory()) < psutil.virtual_memory().total:
        room = max(0.95 * shutil.disk_usage("/dev/shm").free, LARGEST_STORE_ON_DISK)
        limits["object_store_memory"] = int(min(STORE_SHARE * allowed, room))
    return limits
