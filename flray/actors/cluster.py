"""Reads a Ray cluster's nodes, and asks its autoscaler for more."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from math import ceil
from typing import Any

from flray.actors import autoscaler, machine
from flray.grid.demand import GB, Demand, Node
from flray.grid.plan import MOST_CRYPTO_WORKERS, ActorSize, per_gpu

CRYPTO_RESOURCE = "crypto"
CARD = "accelerator_type:"
WORKERS_SHARE = 0.7  # of the memory: Ray keeps the rest for its store
MOST_NODES_OF_A_TYPE = 1000


def this_machine() -> Node:
    """This machine as flray's own Ray would see it, without starting that."""
    gpus = machine.gpus()
    return Node(
        cpus=machine.cpus(),
        gpus=len(gpus.usable),
        memory=WORKERS_SHARE * machine.memory(),
        gpu_memory=gpus.memory or Node.gpu_memory,
        has_driver=True,
        gpu_problem=gpus.problem,
    )


def live_nodes(here: Node) -> list[Node]:
    """The nodes that are up. `here` is `this_machine()`, which knows more than Ray reports."""
    import ray

    own = ray.get_runtime_context().get_node_id()
    nodes = (_node(each["Resources"], id=each["NodeID"]) for each in ray.nodes() if each["Alive"])
    known: dict[str, Any] = {"gpu_memory": here.gpu_memory, "gpu_problem": here.gpu_problem}
    if here.gpu_problem and not here.gpus:
        known["gpus"] = 0  # a Ray that flray did not start counts them all the same
    return [
        replace(node, has_driver=True, memory=min(node.memory, here.memory), **known)
        if node.id == own
        else node
        for node in nodes
    ]


def possible_nodes() -> list[Node]:
    """Every node that the autoscaler may start, running or not; none without an autoscaler."""
    return launchable_nodes(autoscaler.config())


def launchable_nodes(config: Mapping[str, Any]) -> list[Node]:
    """The head and the workers of a cluster file. Types share `max_workers` evenly."""
    types, most = config.get("available_node_types", {}), _limit(config.get("max_workers", -1))
    of_each_type = [
        [_node(kind.get("resources", {}))] * _limit(kind.get("max_workers", most))
        for kind in types.values()
    ]
    workers = [node for row in zip_longest(*of_each_type) for node in row if node]
    if not any(node.cpus for node in workers[:most]):
        return []  # there are none, or the file leaves their size open, as for a list of hosts
    head = _node(types[config["head_node_type"]].get("resources", {}), has_driver=True)
    return [head, *workers[:most]]


def _limit(count: int) -> int:
    return count if 0 <= count < MOST_NODES_OF_A_TYPE else MOST_NODES_OF_A_TYPE


def cuda_gpus(resources: Mapping[str, float]) -> float:
    """The node's GPUs, without Apple Silicon, which Ray counts as one."""
    is_apples = any(re.match(rf"{CARD}(M\d(?!\d)|Apple)", name) for name in resources)
    return 0 if is_apples else resources.get("GPU", 0)


def _node(resources: Mapping[str, float], **known: Any) -> Node:
    cpus = resources.get("CPU", 0)
    cards = (name.removeprefix(CARD) for name in resources if name.startswith(CARD))
    problem = machine.problem_with_card(next(cards, ""))
    return Node(
        cpus=cpus,
        gpus=0 if problem else cuda_gpus(resources),
        gpu_problem=problem,
        memory=resources.get("memory", 0) or 2 * GB * cpus,
        for_crypto=CRYPTO_RESOURCE in resources,
        **known,
    )


def bundles_for(
    actors: int, runners: int, demand: Demand, size: ActorSize, nodes: list[Node]
) -> list[dict[str, int]]:
    """What to ask the autoscaler for, in whole CPUs and GPUs and no more than can exist."""
    most = most_of(nodes)
    wanted = {"GPU": ceil(actors / per_gpu(size))} if size.gpus else {"CPU": actors}
    if demand.encrypted:
        wanted[CRYPTO_RESOURCE] = runners * min(demand.per_round, MOST_CRYPTO_WORKERS)
    return [{name: 1} for name, count in wanted.items() for _ in range(min(count, most[name]))]


def most_of(nodes: list[Node]) -> dict[str, int]:
    """The most that may be asked for of each resource."""
    # No GPU node is started for its CPUs, unless there is no other kind.
    cheap = sum(node.cpus for node in nodes if not node.gpus)
    return {
        "CPU": int(cheap or sum(node.cpus for node in nodes)),
        "GPU": int(sum(node.gpus for node in nodes)),
        CRYPTO_RESOURCE: int(sum(node.cpus for node in nodes if node.for_crypto)),
    }
