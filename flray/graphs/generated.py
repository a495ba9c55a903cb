"""Graphs that follow from the number of nodes. NetworkX makes all but the plainest."""

from collections.abc import Iterable
from itertools import combinations
from math import comb, pi
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from flray.errors import InputError
from flray.graphs.base import Graph

Pairs = Iterable[tuple[int, int]]


def _generated(generator: str, *arguments: Any, **options: Any) -> Pairs:
    import networkx  # slow to import

    try:
        graph = getattr(networkx, generator)(*arguments, **options)
    except networkx.NetworkXError as error:
        raise InputError(f"NetworkX cannot make it: {error}.") from None
    return networkx.convert_node_labels_to_integers(graph, ordering="sorted").edges


class Ring(Graph):
    """A circle, on which each node is joined to the `reach` nearest on either side."""

    name = "ring"

    reach: PositiveInt = 1
    """Half of a node's neighbours."""

    def expected_edges(self, nodes: int) -> float:
        return nodes * min(self.reach, nodes // 2)

    def pairs(self, nodes: int) -> Pairs:
        steps = range(1, min(self.reach, nodes // 2) + 1)
        return ((node, (node + step) % nodes) for node in range(nodes) for step in steps)


class Complete(Graph):
    """Every node is joined to every other."""

    name = "complete"

    def expected_edges(self, nodes: int) -> float:
        return comb(nodes, 2)

    def pairs(self, nodes: int) -> Pairs:
        return combinations(range(nodes), 2)


class Star(Graph):
    """Node 0 is joined to all the others."""

    name = "star"

    def pairs(self, nodes: int) -> Pairs:
        return ((0, node) for node in range(1, nodes))


class Grid2d(Graph):
    """A rectangle of nodes, numbered row by row."""

    name = "grid_2d"
    source = "NetworkX"

    rows: PositiveInt = 2
    """It must divide the number of nodes."""
    periodic: bool = False
    """Join the opposite sides, which gives a torus."""

    def pairs(self, nodes: int) -> Pairs:
        if nodes % self.rows:
            raise InputError(f"must divide the {nodes} nodes, but is {self.rows}.", "rows")
        return _generated("grid_2d_graph", self.rows, nodes // self.rows, self.periodic)


class RandomGraph(Graph):
    source = "NetworkX"

    seed: NonNegativeInt = 0
    """Draws the edges. The cell's seed does not, so all cells meet one graph."""


class ErdosRenyi(RandomGraph):
    """Each pair of nodes is joined by chance."""

    name = "erdos_renyi"

    p: float = Field(0.7, gt=0, le=1)
    """The chance that two nodes are joined."""

    def expected_edges(self, nodes: int) -> float:
        return self.p * comb(nodes, 2)

    def pairs(self, nodes: int) -> Pairs:
        return _generated("fast_gnp_random_graph", nodes, self.p, self.seed)


class RandomRegular(RandomGraph):
    """A random graph in which all nodes have the same number of neighbours."""

    name = "random_regular"

    d: PositiveInt = 4
    """The number of neighbours of each node."""

    def expected_edges(self, nodes: int) -> float:
        return nodes * min(self.d, nodes) / 2

    def pairs(self, nodes: int) -> Pairs:
        if not self.d < nodes < 2 * self.d:
            return _generated("random_regular_graph", self.d, nodes, self.seed)
        # NetworkX tries until no edge is drawn twice, which for a dense graph never ends.
        missing = _generated("random_regular_graph", nodes - 1 - self.d, nodes, self.seed)
        return set(combinations(range(nodes), 2)) - {tuple(sorted(pair)) for pair in missing}


class WattsStrogatz(RandomGraph):
    """A small world: a ring, some of whose edges are moved at random."""

    name = "watts_strogatz"

    k: int = Field(4, ge=2)
    """A node's neighbours on the ring."""
    p: float = Field(0.1, ge=0, le=1)
    """The chance that an edge is moved."""

    def expected_edges(self, nodes: int) -> float:
        return nodes * min(self.k, nodes) / 2

    def pairs(self, nodes: int) -> Pairs:
        return _generated("watts_strogatz_graph", nodes, self.k, self.p, self.seed)


class BarabasiAlbert(RandomGraph):
    """A graph with hubs: each new node prefers to join those that have many edges."""

    name = "barabasi_albert"

    m: PositiveInt = 2
    """How many nodes each new one joins."""

    def expected_edges(self, nodes: int) -> float:
        return (nodes - self.m) * self.m

    def pairs(self, nodes: int) -> Pairs:
        return _generated("barabasi_albert_graph", nodes, self.m, self.seed)


class RandomGeometric(RandomGraph):
    """Nodes lie at random in a unit square, and those within `radius` of each other are joined."""

    name = "random_geometric"

    radius: PositiveFloat = 0.7
    """The longest edge."""

    def expected_edges(self, nodes: int) -> float:
        return min(pi * min(self.radius, 1) ** 2, 1) * comb(nodes, 2)

    def pairs(self, nodes: int) -> Pairs:
        return _generated("random_geometric_graph", nodes, self.radius, seed=self.seed)
