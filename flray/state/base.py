"""All that changes between rounds, as one value. A checkpoint is that value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from flray.component import Memory

NO_MODEL = np.zeros(0, np.float32)
STORED_AS = {"clients": "client_algorithm", "attackers": "clients", "errors": "errors"}
"""The fields with a memory for each client, and their names in a checkpoint."""


@dataclass(frozen=True)
class State:
    """Nothing in it is ever written to. A step returns a new one that shares what has not changed,
    so to fork a run is only to keep its state."""

    round: int
    """The round under way, or between rounds the one that has just ended."""
    model: np.ndarray
    """The global model's parameters, and then its buffers."""
    protocol: Memory = field(default_factory=dict)
    algorithm: Memory = field(default_factory=dict)
    optimizer: Memory = field(default_factory=dict)
    attack: Memory = field(default_factory=dict)
    defense: Memory = field(default_factory=dict)
    steps: list[Memory] = field(default_factory=list)
    """What each of the defence's steps remembers, in their order."""
    holdout: Memory = field(default_factory=dict)
    """What the algorithm remembers for the server, which trains on the holdout like a client."""
    clients: dict[int, Memory] = field(default_factory=dict)
    """What the algorithm remembers for each client, if anything."""
    attackers: dict[int, Memory] = field(default_factory=dict)
    """What the attack remembers for each attacker, if anything."""
    errors: dict[int, Memory] = field(default_factory=dict)
    """Under compression: what the code has lost of each client's updates so far."""
    selection: Memory = field(default_factory=dict)
    steering: dict[int, float] = field(default_factory=dict)
    """The weights with which the defence wants clients to be asked, where they are not 1."""
    nodes: dict[int, Memory] = field(default_factory=dict)
    """Under gossip: each node's own `model`, `defense`, `steps` and `holdout`."""
    clock: Memory = field(default_factory=dict)
    """The simulated time, in a cell that keeps it."""
    staleness: dict[int, int] = field(default_factory=dict)
    """Within an asynchronous round: how many rounds old each sender's update is."""

    @property
    def node_models(self) -> dict[int, np.ndarray]:
        return {node: own["model"] for node, own in self.nodes.items()}

    def with_clients(self, memories: Mapping[int, Memory]) -> Self:
        return replace(self, clients=_merged(self.clients, memories))

    def with_attackers(self, memories: Mapping[int, Memory]) -> Self:
        return replace(self, attackers=_merged(self.attackers, memories))

    def with_errors(self, errors: Mapping[int, Memory]) -> Self:
        return replace(self, errors=_merged(self.errors, errors))

    def for_clients(self, clients: list[int], attackers: Collection[int]) -> "State":
        """What a worker needs to train these clients, but for the model."""
        return State(
            self.round,
            NO_MODEL,
            algorithm=self.algorithm,
            attack=self.attack if attackers else {},
            clients={c: self.clients[c] for c in clients if c in self.clients},
            attackers={c: self.attackers[c] for c in attackers if c in self.attackers},
            errors={c: self.errors[c] for c in clients if c in self.errors} if self.errors else {},
        )

    def for_coalition(self, knows_server: bool) -> "State":
        """What the attackers need to craft and, if they know the server, to simulate it."""
        if not knows_server:
            return State(self.round, NO_MODEL, attack=self.attack, staleness=self.staleness)
        return replace(self, model=NO_MODEL, protocol={}, clients={}, attackers={}, errors={})

    def as_tree(self) -> dict[str, Any]:
        """Clients are sorted, so that the bytes do not depend on which worker finished first."""
        in_order = {name: dict(sorted(getattr(self, name).items())) for name in STORED_AS}
        return {STORED_AS.get(name, name): v for name, v in (vars(self) | in_order).items()}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        names = {stored: name for name, stored in STORED_AS.items()}
        return cls(**{names.get(key, key): value for key, value in tree.items()})


def _merged(memories: dict[int, Memory], new: Mapping[int, Memory]) -> dict[int, Memory]:
    """An empty memory takes no entry, since most algorithms have a million clients keep nothing."""
    merged = memories | dict(new)
    for client in (client for client, memory in new.items() if not memory):
        del merged[client]
    return merged
