"""The step of a group of clients on one device: each trains, protects its update and reports."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from math import isfinite
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flray.cell.failures import blame
from flray.cell.setup import Setup
from flray.clients.attackers import Attackers
from flray.clients.honest import HonestClients
from flray.clients.reports import Reporter
from flray.clients.step import ClientResult
from flray.clients.together import can_train_together, train_together
from flray.component import Memory
from flray.defenses.context import Report
from flray.privacy.noise import Protection
from flray.state.base import State


class ClientGroup(NamedTuple):
    """Some of a round's clients."""

    state: State
    """With only what these clients need, and no model, which travels once for all workers."""
    clients: list[int]
    attackers: Collection[int]
    """Those of `clients` that attack in this round."""
    protection: Protection | None = None
    """How honest clients clip their updates and add noise, under differential privacy."""


@dataclass
class ClientOutcome:
    """One client's round, as it really was."""

    report: Report
    loss: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    client_state: Memory = field(default_factory=dict)
    attacker_state: Memory = field(default_factory=dict)
    row: int | None = None
    """Its place among the updates that came back with it; None if it went into a sum."""
    copy: np.ndarray | None = None
    """A copy of its update, where the server has asked for one."""


class GroupStep:
    """A client's result is the same whoever else is in its group."""

    def __init__(self, setup: Setup, honest: HonestClients, attackers: Attackers) -> None:
        self._setup, self._honest, self._attackers = setup, honest, attackers

    def __call__(
        self, model: Tensor, group: ClientGroup, reporter: Reporter, threads: int
    ) -> Iterator[tuple[ClientOutcome, Tensor]]:
        """Each client's outcome and update, in any order."""
        state, honest = group.state, [c for c in group.clients if c not in group.attackers]
        together = can_train_together(self._honest, honest)
        with blame(f"the clients in round {state.round}"):
            for client, result in train_together(self._honest, model, state, together, threads):
                yield self._sent(client, result, group, reporter), result.update
        for client in sorted(set(group.clients).difference(together)):
            with blame(f"client {client} in round {state.round}"):
                if client in group.attackers:
                    result, attacker_state = self._attackers.step(client, state, model)
                else:
                    result, attacker_state = self._honest.step(client, state, model), {}
            outcome = self._sent(client, result, group, reporter)
            outcome.attacker_state = attacker_state
            yield outcome, result.update

    def _sent(
        self, client: int, result: ClientResult, group: ClientGroup, reporter: Reporter
    ) -> ClientOutcome:
        """An honest client protects its update, in place, and reports on what it then sends."""
        update, memory, protected = result.update, result.memory, {}
        if group.protection and client not in group.attackers:
            rng = group.protection.secret.stream("local noise", group.state.round, client)
            protected = group.protection.apply(update, rng)
        report = reporter.report(client, int(self._setup.counted[client]), update)
        if not isfinite(report.norm) or protected.get("overflowed"):
            # One overflow must not spoil a client's momentum or control for good.
            memory = group.state.clients.get(client, {})
        return ClientOutcome(report, result.loss, protected | result.metrics, memory)
