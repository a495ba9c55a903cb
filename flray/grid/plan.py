"""Plans how many cells run at once, and how many actors each gets on which hardware."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor
from typing import NamedTuple

from flray.config.sections import Resources
from flray.errors import InputError
from flray.grid.demand import (
    GB,
    SERVER_MEMORY,
    Demand,
    MemoryUse,
    Node,
    describe_nodes,
    fewest_wanted,
    in_words,
)
from flray.grid.shard_plan import shard_memory
from flray.wording import counted

CRYPTO_MEMORY = 0.15 * GB
MOST_ACTORS_ON_A_GPU = 8
MOST_CRYPTO_WORKERS = 16  # more than one server can add for


class ActorSize(NamedTuple):
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    """The resources of one cell runner: its server's node and its workers."""

    server_node: str
    actors: int
    size: ActorSize
    crypto_nodes: tuple[str, ...]
    trains: bool = False
    """Whether the runner trains clients itself, and so counts as one of the `actors`."""
    threads: int = 1
    """The threads that its defence may use, and its own clients while it has no actors."""
    shards: tuple[float, ...] = ()
    """The memory that each of its shards reserves."""


def actor_size(wanted: Resources, demand: Demand, nodes: Sequence[Node]) -> ActorSize:
    """What each client actor reserves, or an InputError if `nodes` can never run the grid."""
    has = describe_nodes(nodes)
    gpu_nodes = [node for node in nodes if node.gpus]
    gpus = wanted.gpus_per_actor
    if gpus == "auto":
        gpus = _gpu_fraction(wanted, demand, gpu_nodes) if gpu_nodes else 0
    elif gpus and not gpu_nodes:
        raise InputError(
            f"wants {gpus:g} of a GPU for each actor, but the cluster has {has}."
            f"{_gpu_problems(nodes)} Set it to 0 or auto.",
            "resources.gpus_per_actor",
        )
    if demand.round_memory > (largest := max(node.memory for node in nodes)):
        raise InputError(
            f"a round's updates need {demand.round_memory / GB:,.1f} GB at once, but the largest "
            f"node has {largest / GB:.1f} GB. Lower it, or use a smaller model or plain fedavg."
            f"{demand.unshardable}",
            "clients.per_round",
        )
    if demand.runner_memory > largest:
        raise _too_large(max(demand.components, key=lambda use: use.memory), demand, largest)
    actors, runners = fewest_wanted(wanted, demand)
    # A GPU actor takes no CPU, or the clients could starve everything else on their node. CPU
    # actors that outnumber the CPUs take none either, and share them.
    size = ActorSize(0 if gpus or actors * runners > sum(n.cpus for n in nodes) else 1, gpus)
    if (room := _slots(size, demand, nodes)) < actors * runners:
        each = f"{demand.actor_memory / GB:.1f} GB" + (f" and {gpus:g} of a GPU" if gpus else "")
        key = "actors" if actors > 1 or runners == 1 else "parallel_cells"
        raise InputError(
            f"wants {counted(actors * runners, 'actor')} of {each} each, but the cluster has "
            f"{has}, which is room for {room}. Lower it"
            f"{' or resources.gpus_per_actor' if gpus else ''}.",
            f"resources.{key}",
        )
    memory = sum(node.memory for node in nodes)
    workers = 0 if wanted.crypto_workers == "auto" else wanted.crypto_workers * runners
    if demand.encrypted and workers * CRYPTO_MEMORY > memory:
        raise InputError(
            f"wants {workers} workers of {CRYPTO_MEMORY / GB:.2f} GB each, "
            f"but the cluster has {has}. Lower it.",
            "resources.crypto_workers",
        )
    return size


def _too_large(use: MemoryUse, demand: Demand, largest: float) -> InputError:
    if use.kept > use.memory / 10:
        need = f"keeps {in_words(use.kept)} of state, {in_words(use.memory)} with its checkpoints"
        keys = "clients.count or rounds"
    else:
        need, keys = f"needs {in_words(use.memory)} for a round's updates", "clients.per_round"
    return InputError(
        f"{use.title} {need}. The cell needs {in_words(demand.runner_memory)} in all, but the "
        f"largest node has {in_words(largest)}. Lower {keys}, or use a smaller model.",
        use.key,
    )


def _gpu_fraction(wanted: Resources, demand: Demand, gpu_nodes: Sequence[Node]) -> float:
    """An actor's share of a GPU: as many share one as its memory and its node's CPUs allow."""
    fit = min(node.gpu_memory // demand.gpu_memory for node in gpu_nodes)
    useful = min(MOST_ACTORS_ON_A_GPU, *(node.cpus // node.gpus for node in gpu_nodes))
    actors, runners = fewest_wanted(wanted, demand)
    asked = -(-actors * runners // sum(node.gpus for node in gpu_nodes))
    return floor(1000 / max(min(fit, max(useful, asked)), 1)) / 1000


def per_gpu(size: ActorSize) -> int:
    """The actors that one GPU holds. An actor cannot span two, so 0.4 gives two and not 2.5."""
    return floor(1 / size.gpus + 1e-9)


def _slots(size: ActorSize, demand: Demand, nodes: Sequence[Node]) -> int:
    total = 0.0
    for node in nodes:
        fit = node.memory // demand.actor_memory
        if size.gpus:
            total += min(fit, node.gpus * per_gpu(size))
        elif node.cpus:
            total += min(fit, node.cpus // size.cpus) if size.cpus else fit
    return int(total)


def allocate(
    wanted: Resources, demand: Demand, size: ActorSize, nodes: Sequence[Node], running: int = 0
) -> list[Allocation]:
    """The runners for the nodes that are up now, `running` of them at least.

    The first runner's server is the driver. The others take the nodes in turn, as they are listed.
    """
    slots = _slots(size if size.gpus else ActorSize(1, 0), demand, nodes)
    # On a cluster that has yet to grow, or has shrunk, one runner must not take another's room.
    room = _slots(size, demand, nodes)
    runners = wanted.parallel_cells
    trains = wanted.actors == "auto" and not size.gpus and not demand.work.needs_actors
    trains &= not demand.shards
    if runners == "auto":
        runner_memory = demand.runner_memory + SERVER_MEMORY + demand.matrix_memory
        width = demand.per_round if wanted.actors == "auto" else min(wanted.actors, demand.clients)
        # Cells share nothing, so a CPU does more with a cell of its own than as one more actor.
        width = 1 if trains else width
        runners = int(min(slots // width, sum(node.memory / 2 // runner_memory for node in nodes)))
    runners = max(min(runners, demand.cells, room), running, 1)
    share = max(slots // runners, 1)
    if trains:
        actors = min(share, demand.per_round, demand.work.useful_workers)
    elif wanted.actors == "auto":
        actors = demand.clients if share >= demand.clients else min(share, demand.per_round)
    else:
        actors = min(wanted.actors, max(room // runners, 1))
    working = [node for node in nodes if node.cpus] or list(nodes)
    roomy = [node for node in working if node.memory >= demand.runner_memory] or working
    servers = sorted(roomy, key=lambda node: (node.has_driver, node.for_crypto))
    crypto = _crypto_cpus(working)
    pool = wanted.crypto_workers
    if pool == "auto":
        pool = min(max(len(crypto) // runners, 1), MOST_CRYPTO_WORKERS)
    pool *= demand.encrypted
    return [
        Allocation(
            servers[(runner - 1) % len(servers)].id if runner else "",
            min(actors, demand.clients),
            size,
            tuple(crypto[(runner * pool + worker) % len(crypto)] for worker in range(pool)),
            trains,
            max(int(sum(node.cpus for node in nodes) // runners), 1),
            tuple(shard_memory(demand) for _ in range(demand.shards)),
        )
        for runner in range(runners)
    ]


def _crypto_cpus(nodes: Sequence[Node]) -> list[str]:
    """A node's id for each CPU that should encrypt, away from GPUs and the driver if possible."""

    def unfitness(node: Node) -> tuple[bool, bool, bool]:
        return not node.for_crypto, bool(node.gpus), node.has_driver and len(nodes) > 1

    best = min(map(unfitness, nodes))
    chosen = [node for node in nodes if unfitness(node) == best]
    return [node.id for node in chosen for _ in range(max(int(node.cpus), 1))]


def describe(runners: Sequence[Allocation], demand: Demand, nodes: Sequence[Node]) -> str:
    runner = runners[0]
    device = f"{runner.size.gpus:g} GPU each" if runner.size.gpus else "on CPU"
    hosting = (
        "one per client" if runner.actors == demand.clients else f"for {demand.clients:,} clients"
    )
    pool = (
        f" and {counted(len(runner.crypto_nodes), 'crypto worker')}" if runner.crypto_nodes else ""
    )
    pool += " and 2 servers" * demand.two_servers
    if runner.shards:
        pool += f" and {counted(len(runner.shards), 'shard')} of {in_words(runner.shards[0])}"
    kept = sum(use.kept for use in demand.components)
    state = f" A cell keeps up to {in_words(kept)} of state between rounds." if kept else ""
    clients = f"{counted(runner.actors, 'client actor')} ({device}, {hosting})"
    if runner.trains:
        clients = f"{counted(runner.actors, 'CPU')} for {demand.clients:,} clients"
    return (
        f"Plan: {counted(demand.cells, 'cell')}, {len(runners)} at a time, each with "
        f"{clients}{pool}. "
        f"Cluster: {counted(len(nodes), 'node')} with {describe_nodes(nodes)}."
        f"{state}{_gpu_problems(nodes)}"
    )


def _gpu_problems(nodes: Sequence[Node]) -> str:
    problems = dict.fromkeys(node.gpu_problem for node in nodes if node.gpu_problem)
    return "".join(f" {problem}" for problem in problems)
