"""A graph on a cell's nodes: each one's neighbours, and their Metropolis weights."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from operator import index

from flray import plugins
from flray.errors import InputError
from flray.graphs.base import Graph

MAX_NODES, MAX_EDGES = 100_000, 1_000_000
ONE_SHARE = 1_000_000
"""Weights stand in for sample counts, and so are whole numbers. A node's have this mean."""
MOST_KEPT = 4


@dataclass(frozen=True)
class Topology:
    neighbors: list[list[int]]
    """Each node's neighbours, in the order of their ids."""

    def weights(self, node: int, senders: Collection[int]) -> dict[int, int]:
        """The weights of a node and of those of its neighbours that are among `senders`, by id.

        An edge weighs 1 / (1 + the larger degree of its ends), and the node keeps the rest. Both
        ends then give an edge the same weight, so averaging keeps the mean of all models.
        """
        neighbors, held = self.neighbors, len(self.neighbors[node]) + 1
        weights = {
            other: ONE_SHARE * held // max(len(neighbors[other]) + 1, held)
            for other in neighbors[node]
            if other in senders
        }
        weights[node] = ONE_SHARE * held - sum(weights.values())
        return dict(sorted(weights.items()))

    def parts(self, without: Collection[int] = ()) -> list[list[int]]:
        """The connected groups that are left `without` some nodes, the smallest first."""
        seen, parts = set(without), []
        for first in range(len(self.neighbors)):
            if first not in seen:
                seen.add(first)
                parts.append(part := [first])
                for node in part:  # it grows
                    part += (new := [other for other in self.neighbors[node] if other not in seen])
                    seen.update(new)
        return sorted(map(sorted, parts), key=len)


_kept: dict[tuple[type, str, int], Topology] = {}


def topology_of(graph: Graph, nodes: int) -> Topology:
    """The last few are kept, since every cell of a grid asks several times."""
    if not (found := _kept.get(key := (type(graph), graph.model_dump_json(), nodes))):
        try:
            found = _built(graph, nodes)
        except InputError as error:
            raise error.under("protocol.graph") from None
        except Exception as error:
            raise InputError(plugins.describe(error), "protocol.graph") from error
        if len(_kept) >= MOST_KEPT:
            _kept.clear()
        _kept[key] = found
    return found


def _built(graph: Graph, nodes: int) -> Topology:
    if nodes > MAX_NODES:
        raise InputError(
            f"has {nodes:,} nodes, over the limit of {MAX_NODES:,}. Use fewer clients."
        )
    is_small = graph.expected_edges(nodes) <= MAX_EDGES
    pairs = list(islice(graph.pairs(nodes), MAX_EDGES + 1)) if is_small else []
    if not is_small or len(pairs) > MAX_EDGES:
        raise InputError(
            f"on {nodes:,} nodes it is over the limit of {MAX_EDGES:,} edges. Use fewer clients, "
            "or a sparser graph such as random_regular."
        )
    neighbors: list[set[int]] = [set() for _ in range(nodes)]
    for pair in pairs:
        one, other = map(index, pair)
        if one == other or not (0 <= one < nodes and 0 <= other < nodes):
            raise InputError(
                f"has the edge [{one}, {other}], but an edge joins two different nodes, and "
                f"clients.count gives them the ids 0 to {nodes - 1}."
            )
        neighbors[one].add(other)
        neighbors[other].add(one)
    return Topology([sorted(each) for each in neighbors])
