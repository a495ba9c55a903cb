"""Reads a Ray cluster's nodes, and asks its autoscaler for more."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from math import ceil
from pathlib import Path
from typing import Any

import yaml

from flray.actors import machine, ray_internals
from flray.grid.demand import GB, Demand, Node
from flray.grid.plan import MOST_CRYPTO_WORKERS, ActorSize, per_gpu

CRYPTO_RESOURCE = "crypto"
WORKERS_SHARE = 0.7  # of the memory: Ray keeps the rest for its store
MOST_NODES_OF_A_TYPE = 1000


def this_machine() -> Node:
    """As an embedded Ray would see it, without starting one."""
    gpus = machine.gpus()
    return Node(
        cpus=machine.cpus(),
        gpus=gpus.cards,
        memory=WORKERS_SHARE * machine.memory(),
        gpu_memory=gpus.memory or Node.gpu_memory,
        has_driver=True,
        gpu_problem=gpus.problem,
    )


def live_nodes(here: Node) -> list[Node]:
    """`here` is `this_machine()`, which knows what Ray does not."""
    import ray

    own = ray.get_runtime_context().get_node_id()
    nodes = (_node(each["Resources"], id=each["NodeID"]) for each in ray.nodes() if each["Alive"])
    known: dict[str, Any] = {"gpu_memory": here.gpu_memory, "gpu_problem": here.gpu_problem}
    return [
        replace(node, has_driver=True, memory=min(node.memory, here.memory), **known)
        if node.id == own
        else node
        for node in nodes
    ]


def possible_nodes() -> list[Node]:
    """Every node that the autoscaler may start, running or not; none without an autoscaler."""
    if types := ray_internals.autoscaler_node_types():
        return [_node(resources) for resources, most in types for _ in range(_limit(most))]
    # The autoscaler of `ray up` reports no config, but its file is on the head, where jobs run.
    launched = Path.home() / "ray_bootstrap_config.yaml"
    if launched.is_file() and ray_internals.has_autoscaler():
        return launchable_nodes(yaml.safe_load(launched.read_text()) or {})
    return []


def launchable_nodes(config: Mapping[str, Any]) -> list[Node]:
    """The head and the workers of a cluster file. Types share `max_workers` evenly."""
    types, most = config.get("available_node_types", {}), _limit(config.get("max_workers", -1))
    if not types:
        return []
    of_each_type = [
        [_node(kind.get("resources", {}))] * _limit(kind.get("max_workers", most))
        for kind in types.values()
    ]
    workers = [node for row in zip_longest(*of_each_type) for node in row if node]
    head = _node(types[config["head_node_type"]].get("resources", {}), has_driver=True)
    return [head, *workers[:most]]


def _limit(count: int) -> int:
    return count if 0 <= count < MOST_NODES_OF_A_TYPE else MOST_NODES_OF_A_TYPE


def cuda_gpus(resources: Mapping[str, float]) -> float:
    """Ray counts Apple Silicon as a GPU too."""
    is_apples = any(re.match(r"accelerator_type:(M\d(?!\d)|Apple)", name) for name in resources)
    return 0 if is_apples else resources.get("GPU", 0)


def _node(resources: Mapping[str, float], **known: Any) -> Node:
    cpus = resources.get("CPU", 0)
    return Node(
        cpus=cpus,
        gpus=cuda_gpus(resources),
        memory=resources.get("memory", 0) or 2 * GB * cpus,
        for_crypto=CRYPTO_RESOURCE in resources,
        **known,
    )


def bundles_for(
    actors: int, runners: int, demand: Demand, size: ActorSize, nodes: list[Node]
) -> list[dict[str, int]]:
    """Whole CPUs and GPUs, which is all that the autoscaler takes, and no more than can exist."""
    if size.gpus:
        wanted = {"GPU": min(ceil(actors / per_gpu(size)), sum(node.gpus for node in nodes))}
    else:
        # No GPU node is started for its CPUs, unless there is no other kind.
        cheap = sum(node.cpus for node in nodes if not node.gpus)
        wanted = {"CPU": min(actors, cheap or sum(node.cpus for node in nodes))}
    if demand.encrypted:
        offered = sum(node.cpus for node in nodes if node.for_crypto)
        wanted[CRYPTO_RESOURCE] = min(runners * min(demand.per_round, MOST_CRYPTO_WORKERS), offered)
    return [{name: 1} for name, count in wanted.items() for _ in range(int(count))]
