"""Under gossip each node is a server to itself: it has its own model, defence and memories."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from flray.component import Memory
from flray.config.schema import Config
from flray.defenses.context import Report
from flray.randomness import stream
from flray.server.step import Server
from flray.state.base import State

OWN_FIELDS = ("model", "defense", "steps", "holdout")
"""The parts of a `State` that each node has for itself."""


def first_nodes(config: Config, state: State, parameters: int) -> dict[int, Memory]:
    """Every node as it is before round 1."""
    assert config.gossip
    nodes = {}
    for node in range(config.clients.count):
        model = state.model
        if deviation := config.gossip.scatter:
            rng, model = stream(config.seed, "scatter", client=node), model.copy()
            model[:parameters] += deviation * rng.standard_normal(parameters, np.float32)
        nodes[node] = deepcopy(memory_of(state) | {"model": None}) | {"model": model}
    return nodes


def state_at(state: State, own: Memory) -> State:
    """The state of the node whose memory is `own`, as if it were the server."""
    return State(state.round, algorithm=state.algorithm, **own)


def memory_of(state: State) -> Memory:
    return {name: getattr(state, name) for name in OWN_FIELDS}


class NodeServers(dict[int, Server]):
    """Each node's `Server`, made when it is first asked for."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def __missing__(self, node: int) -> Server:
        config, aggregator = self._server.config, self._server.aggregator
        own = {"rule": config.defense_at(node)} if config.rule else {}
        self[node] = replace(self._server, aggregator=replace(aggregator, node=node, **own))  # type: ignore[arg-type]
        return self[node]


def reports_of(weights: Iterable[tuple[int, int]]) -> list[Report]:
    """A rule reads only the senders and their weights, so nothing is measured."""
    return [_report(*each) for each in weights]


@lru_cache(1 << 14)
def _report(sender: int, weight: int) -> Report:
    return Report(sender, weight, 1.0, 0.0)
