"""Plans whether a round's updates are spread over shard actors, and over how many."""

from collections.abc import Sequence
from dataclasses import replace

from flray.config.sections import Resources
from flray.errors import InputError
from flray.grid.demand import (
    GB,
    SERVER_MEMORY,
    Demand,
    Node,
    describe_nodes,
    fewest_wanted,
    in_words,
)
from flray.wording import counted

SHARD_MEMORY = 0.4 * GB
STRIPE_COPIES = 3  # that a shard works with


def with_shards(wanted: Resources, demand: Demand, nodes: Sequence[Node]) -> Demand:
    """The demand to plan for. It has shards if they are asked for or the server lacks room."""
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
    _, runners = fewest_wanted(wanted, demand)
    for count in counts or [1]:
        found = replace(sharded, shards=min(count, sharded.stripes))
        places = sum(max(room, 0) // shard_memory(found) for room in left)
        if places >= found.shards * runners:
            return found
    if sharded.runner_memory > server.memory:
        return sharded  # shards would not help, and `actor_size` says why
    if runners > 1:
        with_shards(wanted.model_copy(update={"parallel_cells": 1}), demand, nodes)
        raise InputError(
            f"wants {runners} cells whose updates need {in_words(sharded.matrix_memory)} each, but "
            f"the cluster has {describe_nodes(nodes)}. Lower it.",
            "resources.parallel_cells",
        )
    raise InputError(
        f"a round's updates need {in_words(sharded.matrix_memory)}, which "
        f"{counted(found.shards, 'shard')} cannot hold on {describe_nodes(nodes)}. Lower it, add "
        "nodes, or use a smaller model or plain fedavg.",
        "clients.per_round",
    )


def shard_memory(demand: Demand) -> float:
    stripes = -(-demand.stripes // demand.shards) + STRIPE_COPIES * (demand.stripes > STRIPE_COPIES)
    return SHARD_MEMORY + demand.matrix_memory * stripes / demand.stripes
