"""Reads a Ray cluster's nodes, and asks its autoscaler for more."""

import os
from collections.abc import Mapping
from itertools import zip_longest
from math import ceil
from pathlib import Path
from typing import Any

import psutil
import torch
import yaml

from flray.actors import ray_internals
from flray.grid.plan import GB, MOST_CRYPTO_WORKERS, ActorSize, Demand, Node, per_gpu

CRYPTO_RESOURCE = "crypto"
MOST_NODES_OF_A_TYPE = 1000


def this_machine() -> Node:
    """As an embedded Ray would see it, without starting one."""
    return Node(
        cpus=len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count() or 1,
        gpus=torch.cuda.device_count(),
        memory=0.7 * psutil.virtual_memory().total,
        gpu_memory=_gpu_memory(),
        has_driver=True,
    )


def _gpu_memory() -> float:
    cards = range(torch.cuda.device_count())
    return min((torch.cuda.get_device_properties(i).total_memory for i in cards), default=16 * GB)


def live_nodes() -> list[Node]:
    import ray

    here = ray.get_runtime_context().get_node_id()
    return [
        _node(
            node["Resources"],
            id=node["NodeID"],
            **({"has_driver": True, "gpu_memory": _gpu_memory()} if node["NodeID"] == here else {}),
        )
        for node in ray.nodes()
        if node["Alive"]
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


def _node(resources: Mapping[str, float], **known: Any) -> Node:
    cpus = resources.get("CPU", 0)
    return Node(
        cpus=cpus,
        gpus=resources.get("GPU", 0),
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


def request(bundles: list[dict[str, int]]) -> None:
    """Replaces the last request; an empty one lets the nodes go."""
    from ray.autoscaler.sdk import request_resources

    request_resources(bundles=bundles)
