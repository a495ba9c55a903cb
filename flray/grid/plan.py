"""How many cells run at once, with how many actors, on what. Pure arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import floor
from typing import NamedTuple

from flray.config.schema import Resources
from flray.errors import InputError

GB = 1e9
SERVER_MEMORY = 0.5 * GB
CRYPTO_MEMORY = 0.15 * GB
SHARD_MEMORY = 0.4 * GB
STRIPE_COPIES = 3  # that a shard works with
MOST_ACTORS_ON_A_GPU = 8
MOST_CRYPTO_WORKERS = 16  # more than one server can add for


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str = ""
    cpus: float
    gpus: float = 0
    memory: float
    gpu_memory: float = 16 * GB
    """Of one GPU. Ray does not report it, so a remote one counts as the smallest common card."""
    for_crypto: bool = False
    has_driver: bool = False
    gpu_problem: str = ""
    """Why GPUs that it has are not counted."""


class Share(NamedTuple):
    """One component's part of a cell's memory."""

    key: str
    title: str
    kept: float
    memory: float
    """In all: what it keeps, the checkpoints of that, and what it works with."""


class Work(NamedTuple):
    """What a grid's rounds are like."""

    needs_actors: bool = True
    """Otherwise a runner on CPUs may play clients in its own process."""
    useful_workers: int = 1
    """More would spend as long on calls as they save."""
    suits_driver: bool = False
    """The driver may be such a runner."""
    has_plugins: bool = False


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
    """For the updates that a round holds at once."""
    shares: tuple[Share, ...] = ()
    work: Work = Work()
    sharded: "Demand | None" = None
    """The demand if shards hold the updates, where that is possible for any cell."""
    matrix_memory: float = 0
    """What the shards hold together."""
    stripes: int = 1
    shards: int = 0
    unshardable: str = ""
    """Why the cell with the largest round cannot leave all its updates to shards."""

    @property
    def runner_memory(self) -> float:
        return self.round_memory + sum(share.memory for share in self.shares)


class ActorSize(NamedTuple):
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Staffing:
    """One runner: a server and the workers of the cell that it runs."""

    server_node: str
    actors: int
    size: ActorSize
    crypto_nodes: tuple[str, ...]
    trains: bool = False
    """The runner is one of those actors itself, where it may be."""
    threads: int = 1
    """For its rules."""
    shards: tuple[float, ...] = ()
    """The memory that each reserves."""


def with_shards(wanted: Resources, demand: Demand, nodes: Sequence[Node]) -> Demand:
    """The demand that counts: with shards if they are asked for, or if the server lacks room."""
    server = next((node for node in nodes if node.has_driver), max(nodes, key=lambda n: n.memory))
    fits = demand.runner_memory + SERVER_MEMORY <= server.memory
    if not (sharded := demand.sharded) or not wanted.shards or (wanted.shards == "auto" and fits):
        return demand
    # A driver that is the only worker too counts; a head without CPUs is kept free.
    left = [
        node.memory - (sharded.runner_memory + SERVER_MEMORY) * (node is server)
        for node in nodes
        if node.cpus
    ]
    counts = range(2, sharded.stripes + 1) if wanted.shards == "auto" else [wanted.shards]
    for count in counts or [1]:
        found = replace(sharded, shards=min(count, sharded.stripes))
        if sum(max(room, 0) // _shard_memory(found) for room in left) >= found.shards:
            return found
    if sharded.runner_memory > server.memory:
        return sharded  # shards would not help, and `actor_size` says why
    raise InputError(
        f"a round's updates need {_size(sharded.matrix_memory)}, which "
        f"{_count(found.shards, 'shard')} cannot hold on {describe_nodes(nodes)}. Lower it, add "
        "nodes, or use a smaller model or plain fedavg.",
        "clients.per_round",
    )


def _shard_memory(demand: Demand) -> float:
    stripes = -(-demand.stripes // demand.shards) + STRIPE_COPIES * (demand.stripes > STRIPE_COPIES)
    return SHARD_MEMORY + demand.matrix_memory * stripes / demand.stripes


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
        raise _too_large(max(demand.shares, key=lambda share: share.memory), demand, largest)
    actors, runners = _least(wanted, demand)
    # A GPU actor takes no CPU, or the clients could starve everything else on their node. CPU
    # actors that outnumber the CPUs take none either, and share them.
    size = ActorSize(0 if gpus or actors * runners > sum(n.cpus for n in nodes) else 1, gpus)
    if (room := _slots(size, demand, nodes)) < actors * runners:
        each = f"{demand.actor_memory / GB:.1f} GB" + (f" and {gpus:g} of a GPU" if gpus else "")
        key = "actors" if actors > 1 or runners == 1 else "parallel_cells"
        raise InputError(
            f"wants {_count(actors * runners, 'actor')} of {each} each, but the cluster has "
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


def _too_large(share: Share, demand: Demand, largest: float) -> InputError:
    if share.kept > share.memory / 10:
        need = f"keeps {_size(share.kept)} of state, {_size(share.memory)} with its checkpoints"
        keys = "clients.count or rounds"
    else:
        need, keys = f"needs {_size(share.memory)} for a round's updates", "clients.per_round"
    return InputError(
        f"{share.title} {need}. The cell needs {_size(demand.runner_memory)} in all, but the "
        f"largest node has {_size(largest)}. Lower {keys}, or use a smaller model.",
        share.key,
    )


def _least(wanted: Resources, demand: Demand) -> tuple[int, int]:
    """The actors of a runner, and the runners, that the user insists on."""
    actors, runners = (1 if n == "auto" else n for n in (wanted.actors, wanted.parallel_cells))
    return min(actors, demand.clients), min(runners, demand.cells)


def _gpu_fraction(wanted: Resources, demand: Demand, gpu_nodes: Sequence[Node]) -> float:
    """As many actors to a GPU as its memory holds and its node's CPUs can keep busy."""
    fit = min(node.gpu_memory // demand.gpu_memory for node in gpu_nodes)
    useful = min(MOST_ACTORS_ON_A_GPU, *(node.cpus // node.gpus for node in gpu_nodes))
    actors, runners = _least(wanted, demand)
    asked = -(-actors * runners // sum(node.gpus for node in gpu_nodes))
    return floor(1000 / max(min(fit, max(useful, asked)), 1)) / 1000


def per_gpu(size: ActorSize) -> int:
    """Fractions pack device by device: 0.4 on two GPUs is four actors, not five."""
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


def staff(
    wanted: Resources, demand: Demand, size: ActorSize, nodes: Sequence[Node], running: int = 0
) -> list[Staffing]:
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
        Staffing(
            servers[(runner - 1) % len(servers)].id if runner else "",
            min(actors, demand.clients),
            size,
            tuple(crypto[(runner * pool + worker) % len(crypto)] for worker in range(pool)),
            trains,
            max(int(sum(node.cpus for node in nodes) // runners), 1),
            tuple(_shard_memory(demand) for _ in range(demand.shards)),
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


def describe_nodes(nodes: Sequence[Node]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    memory = sum(node.memory for node in nodes) / GB
    return f"{_count(cpus, 'CPU')}, {_count(gpus, 'GPU')} and {memory:.0f} GB"


def describe(runners: Sequence[Staffing], demand: Demand, nodes: Sequence[Node]) -> str:
    runner = runners[0]
    device = f"{runner.size.gpus:g} GPU each" if runner.size.gpus else "on CPU"
    hosting = (
        "one per client" if runner.actors == demand.clients else f"for {demand.clients:,} clients"
    )
    pool = (
        f" and {_count(len(runner.crypto_nodes), 'crypto worker')}" if runner.crypto_nodes else ""
    )
    if runner.shards:
        pool += f" and {_count(len(runner.shards), 'shard')} of {_size(runner.shards[0])}"
    kept = sum(share.kept for share in demand.shares)
    state = f" A cell keeps up to {_size(kept)} of state between rounds." if kept else ""
    clients = f"{_count(runner.actors, 'client actor')} ({device}, {hosting})"
    if runner.trains:
        clients = f"{_count(runner.actors, 'CPU')} for {demand.clients:,} clients"
    return (
        f"Plan: {_count(demand.cells, 'cell')}, {len(runners)} at a time, each with "
        f"{clients}{pool}. "
        f"Cluster: {_count(len(nodes), 'node')} with {describe_nodes(nodes)}."
        f"{state}{_gpu_problems(nodes)}"
    )


def _gpu_problems(nodes: Sequence[Node]) -> str:
    problems = dict.fromkeys(node.gpu_problem for node in nodes if node.gpu_problem)
    return "".join(f" {problem}" for problem in problems)


def _size(memory: float) -> str:
    return f"{memory / GB:,.1f} GB" if memory >= GB else f"{max(memory / 1e6, 0.1):.1f} MB"


def _count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"
