"""Describes what a grid needs and what a node has, for the plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flray.config.sections import Resources
from flray.wording import counted

GB = 1e9
SERVER_MEMORY = 0.5 * GB


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str = ""
    cpus: float
    gpus: float = 0
    memory: float
    gpu_memory: float = 16 * GB
    """The memory of one GPU. Ray does not report it, so a remote card counts as a small one."""
    for_crypto: bool = False
    has_driver: bool = False
    gpu_problem: str = ""
    """Why GPUs that it has are not counted."""


class MemoryUse(NamedTuple):
    """One component's part of a cell's memory."""

    key: str
    title: str
    kept: float
    memory: float
    """The total of its state, the checkpoints of that, and its working memory."""


class Work(NamedTuple):
    """What a grid's rounds need of actors, and how many they can keep busy."""

    needs_actors: bool = True
    """If it is false, a runner on CPUs may train clients in its own process."""
    useful_workers: int = 1
    """More workers than this would lose as much time on calls as they save."""
    suits_driver: bool = False
    """Whether the driver may train clients itself too: no round is too long for that."""
    has_plugins: bool = False
    has_client_plugins: bool = False
    may_call_ray: bool = False
    """A plugin may, and would start a Ray of its own if flray's were not up."""
    is_unknown: bool = False
    """Some clients' work has no estimate, so that only its timing can show a need for actors."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    """The most that any cell of a grid needs."""

    cells: int
    clients: int
    per_round: int
    encrypted: bool
    actor_memory: float
    gpu_memory: float
    round_memory: float
    """The memory of the updates that a round holds at once."""
    two_servers: bool = False
    components: tuple[MemoryUse, ...] = ()
    work: Work = Work()
    sharded: "Demand | None" = None
    """The demand if shards hold the updates, where that is possible for any cell."""
    matrix_memory: float = 0
    """The memory of the matrix of updates that the shards hold together."""
    stripes: int = 1
    shards: int = 0
    unshardable: str = ""
    """Why the cell with the largest round cannot leave all its updates to shards."""

    @property
    def runner_memory(self) -> float:
        return self.round_memory + sum(use.memory for use in self.components)


def fewest_wanted(wanted: Resources, demand: Demand) -> tuple[int, int]:
    """The fewest actors for each runner, and the fewest runners, that the config allows."""
    actors, runners = (1 if n == "auto" else n for n in (wanted.actors, wanted.parallel_cells))
    return min(actors, demand.clients), min(runners, demand.cells)


def describe_nodes(nodes: Sequence[Node]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    memory = sum(node.memory for node in nodes) / GB
    return f"{counted(cpus, 'CPU')}, {counted(gpus, 'GPU')} and {memory:.0f} GB"


def in_words(memory: float) -> str:
    return f"{memory / GB:,.1f} GB" if memory >= GB else f"{max(memory / 1e6, 0.1):.1f} MB"
