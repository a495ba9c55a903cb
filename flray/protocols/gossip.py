"""No server: every node keeps a model of its own, and exchanges it with its neighbours."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt

from flray.component import Need, Sizes
from flray.errors import InputError
from flray.graphs.base import Graph
from flray.protocols.base import Played, Protocol, ProtocolContext
from flray.registry import AsSpec, built
from flray.state.base import State
from flray.validation import canonical


def _named(spec: Any) -> Any:
    is_bare = isinstance(spec, Mapping) and list(map(canonical, spec)) == ["edges"]
    return {"name": "edges", **spec} if is_bare else spec


class Gossip(Protocol):
    """Each node trains its own model, sends it to its neighbours, and applies the defence itself.

    The defence gets the models that a node holds, its own too, less its model before the round.
    """

    name = "gossip"
    source = "Lian et al. 2017"
    reads_states_once = True

    graph: Annotated[Graph, built("graph"), BeforeValidator(_named), AsSpec] = Field(
        "ring", validate_default=True
    )
    """Who talks to whom: a graph's name, or `{edges: [[0, 1], ...]}`."""
    f: tuple[NonNegativeInt, ...] | None = None
    """An `f` for each node, in place of the one of the defence and its steps."""
    scatter: NonNegativeFloat = 0.0
    """Each node starts from the first model plus its own normal noise of this deviation."""
    allow_disconnected: bool = False
    """Run although some honest nodes can reach each other only through attackers, or not at all."""

    def default_clients(self, usual: int) -> int:
        return self.graph.named_nodes or usual

    def for_clients(self, count: int, per_round: int) -> Self:
        if self.f is not None and len(self.f) != count:
            raise InputError(f"needs a number for each of the {count} nodes.", "f")
        return self

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix, kept=sizes.matrix)

    def play(self, state: State, context: ProtocolContext) -> Played:
        state, sent = context.train(state, context.sample(), state.node_models)
        return context.aggregate(state, sent)
