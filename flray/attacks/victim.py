"""What attackers know of the node that they craft for, where there is no server."""

from typing import NamedTuple

from flray.component import Memory


class Victim(NamedTuple):
    """An honest node with attackers among its neighbours. It stands in the server's place."""

    node: int
    """The id of the victim."""
    weights: dict[int, int]
    """The Metropolis weight, at any scale, of itself and of each neighbour that sends to it."""
    lead: Memory | None = None
    """Each round begins with one typical victim, whose call alone can change `self.state`. For it
    this is None, and for the others it is the state that its call has left."""
