"""The base class of graphs, and the user's own list of edges."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from pydantic import NonNegativeInt, field_validator

from flray.component import Component


class Graph(Component):
    """Says which nodes are neighbours. An edge carries models both ways."""

    @abstractmethod
    def pairs(self, nodes: int) -> Iterable[tuple[int, int]]:
        """Its edges among so many nodes, whose ids count from 0. Each call must give the same."""

    def expected_edges(self, nodes: int) -> float:
        """About how many edges it has, so that too large a graph is refused before it is made."""
        return 0

    @property
    def named_nodes(self) -> int | None:
        """How many nodes it has, if it says so itself. That is the default of `clients.count`."""
        return None


class Edges(Graph):
    """The edges that you list. `{edges: [[0, 1], [1, 2]]}` needs no name."""

    name = "edges"

    edges: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """Pairs of ids, from 0."""

    @field_validator("edges", mode="before")
    @classmethod
    def _are_pairs(cls, given: Any) -> Any:
        for edge in given if isinstance(given, list | tuple) else [given]:
            is_pair = isinstance(edge, list | tuple) and len(edge) == 2
            if not is_pair or any(isinstance(end, bool) for end in edge):
                raise ValueError(f"must list pairs of ids, as in [[0, 1], [1, 2]], not {edge!r}.")
        return given

    def pairs(self, nodes: int) -> Iterable[tuple[int, int]]:
        return self.edges

    @property
    def named_nodes(self) -> int | None:
        return 1 + max(map(max, self.edges)) if self.edges else None
