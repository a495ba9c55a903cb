"""All that changes between rounds, as one value. A checkpoint is that value."""

from collections.abc import Collection, Hashable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from flray.component import Memory
from flray.config.schema import Config
from flray.state.overlap import refuse_overlap, sameness

NO_MODEL = np.zeros(0, np.float32)


@dataclass(frozen=True)
class State:
    """A round takes the dicts over and changes them in place, since they can be very large.

    The fields' names are the checkpoint's, but for the two in `as_tree`.
    """

    round: int
    """The round under way, or between rounds the one that has just ended."""
    model: np.ndarray
    """Parameters, and then buffers. Never written to."""
    algorithm: Memory = field(default_factory=dict)
    optimizer: Memory = field(default_factory=dict)
    attack: Memory = field(default_factory=dict)
    defense: Memory = field(default_factory=dict)
    steps: list[Memory] = field(default_factory=list)
    """Of the defence's steps, in their order."""
    holdout: Memory = field(default_factory=dict)
    """The algorithm's, for the server when it trains on the holdout as a client would."""
    clients: dict[int, Memory] = field(default_factory=dict)
    """The algorithm's for each client that has any."""
    attackers: dict[int, Memory] = field(default_factory=dict)
    """The attack's for each attacker that has any."""

    @classmethod
    def first(cls, config: Config, model: np.ndarray) -> Self:
        """A plugin may have filled its `state` while it was built."""
        return cls(
            round=0,
            model=model,
            algorithm=deepcopy(config.algorithm.state),
            optimizer=deepcopy(config.server.optimizer.state),
            attack=deepcopy(config.attack.state),
            defense=deepcopy(config.defense.state),
            steps=[deepcopy(step.state) for step in config.steps],
        )

    def keep(self, client: int, memory: Memory) -> None:
        _keep(self.clients, client, memory)

    def keep_attacker(self, client: int, memory: Memory) -> None:
        _keep(self.attackers, client, memory)

    def for_clients(self, clients: list[int], attackers: Collection[int]) -> "State":
        """What a worker needs to train these clients, but for the model."""
        return State(
            self.round,
            NO_MODEL,
            algorithm=self.algorithm,
            attack=self.attack if attackers else {},
            clients={c: self.clients[c] for c in clients if c in self.clients},
            attackers={c: self.attackers[c] for c in attackers if c in self.attackers},
        )

    def for_coalition(self, knows_server: bool) -> "State":
        """What the attackers need to craft and, if they know the server, to simulate it."""
        if not knows_server:
            return State(self.round, NO_MODEL, attack=self.attack)
        return replace(self, model=NO_MODEL, optimizer={}, clients={}, attackers={})

    def with_defense_copied(self) -> Self:
        """For a decision that must leave no trace."""
        defense, steps, holdout = deepcopy((self.defense, self.steps, self.holdout))
        return replace(self, defense=defense, steps=steps, holdout=holdout)

    def as_tree(self) -> dict[str, Any]:
        """Clients are sorted, so that the bytes do not depend on which worker finished first."""
        tree = vars(self).copy()
        tree["client_algorithm"] = dict(sorted(tree.pop("clients").items()))
        tree["clients"] = dict(sorted(tree.pop("attackers").items()))
        return tree

    def restored(self, tree: dict[str, Any]) -> Self:
        """What an older checkpoint lacks stays as it is here."""
        names = {"clients": "attackers", "client_algorithm": "clients"}
        return replace(self, **{names.get(key, key): value for key, value in tree.items()})


def _keep(memories: dict[int, Memory], client: int, memory: Memory) -> None:
    if memory:
        memories[client] = memory
    else:
        memories.pop(client, None)


def copy_to(memory: Any, device: torch.device) -> Any:
    """State travels on the CPU, since the server's machine may have no GPU.

    One object that is held in two places stays one.
    """
    copies: dict[Hashable, Any] = {}
    arrays: list[Tensor | np.ndarray] = []

    def copied(value: Any) -> Any:
        if (place := sameness(value)) not in copies:
            arrays.extend([value] * isinstance(value, Tensor | np.ndarray))
            copy: Any
            if isinstance(value, Tensor):
                copy = value.detach().to(device, copy=True)
            elif type(value) is dict:
                copy = {key: copied(item) for key, item in value.items()}
            elif type(value) in (list, tuple):
                copy = type(value)(map(copied, value))
            else:
                copy = deepcopy(value)
            copies[place] = copy
        return copies[place]

    result = copied(memory)
    refuse_overlap(arrays)
    return result


def bytes_in(memory: Any) -> int:
    """Of its tensors and arrays."""
    if isinstance(memory, Tensor | np.ndarray):
        return memory.nbytes
    if isinstance(memory, dict):
        return sum(map(bytes_in, memory.values()))
    return sum(map(bytes_in, memory)) if isinstance(memory, list | tuple) else 0
