"""The step of a group of clients on one device: each trains, protects its update and reports."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flray.cell.failures import blame
from flray.cell.setup import Setup
from flray.cell.vector import VectorLayout
from flray.clients.attackers import Attackers
from flray.clients.coding import Coder
from flray.clients.honest import HonestClients
from flray.clients.reports import Reporter
from flray.clients.together import Learner, Together
from flray.component import Memory
from flray.data.dataset import as_tensor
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
    models: Mapping[int, np.ndarray] = {}
    """Those that some clients start from in place of the global model."""
    weights: Mapping[int, float] = {}
    """What some clients multiply their update by before they send it."""

    def start_of(self, client: int, model: Tensor) -> Tensor:
        own = self.models.get(client)
        return model if own is None else as_tensor(own).to(model.device)


@dataclass
class ClientOutcome:
    """One client's round, as it really was."""

    report: Report
    loss: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    client_state: Memory = field(default_factory=dict)
    attacker_state: Memory = field(default_factory=dict)
    error: Memory = field(default_factory=dict)
    """Under compression: what the code has lost of its updates, this one included."""
    row: int | None = None
    """Its place among the updates that came back with it; None if it went into a sum."""
    copy: np.ndarray | None = None
    """A copy of its update, where the server has asked for one."""


class _Trained(NamedTuple):
    loss: float | None
    metrics: dict[str, float]
    client_state: Memory
    attacker_state: Memory


class GroupStep:
    """A client's result is the same whoever else is in its group."""

    def __init__(self, setup: Setup, honest: HonestClients, attackers: Attackers) -> None:
        self._setup, self._honest, self._attackers = setup, honest, attackers
        self._coder = Coder.of(setup.config, VectorLayout.of(honest.client_step.network))

    def __call__(
        self,
        model: Tensor,
        group: ClientGroup,
        reporter: Reporter,
        room: Callable[[int], Tensor],
        threads: int,
    ) -> Iterator[tuple[list[ClientOutcome], Tensor]]:
        """The outcomes and updates of a few clients at a time. `room` gives rows to write to.

        Honest clients come first, by id, so that an attack can read their rows where they lie.
        """
        state, attackers = group.state, group.attackers
        clients = sorted(group.clients, key=lambda client: (client in attackers, client))
        together, learners = Together(self._honest, model, state, threads), {}
        for client in clients if together.applies else ():
            if client in attackers:
                learner = self._attackers.as_learner(client)
            else:
                learner = Learner(client, self._honest.data, self._setup.split.of(client))
            if learner and together.takes(learner):
                learners[client] = learner
        for some in together.passes(list(learners.values())):
            starts = [group.start_of(learner.client, model) for learner in some]
            with blame(f"the clients in round {state.round}"):
                trained = together.train(some, starts, updates := room(len(some)))
            results = {}
            for (client, *_), (loss, memory) in zip(some, trained, strict=True):
                metrics = self._attackers.logged(client) if client in attackers else {}
                results[client] = _Trained(loss, metrics, memory, state.attackers.get(client, {}))
            yield self._sent(results, updates, group, reporter), updates
        for client in (client for client in clients if client not in learners):
            start = group.start_of(client, model)
            with blame(f"client {client} in round {state.round}"):
                if client in attackers:
                    result, attacker_state = self._attackers.step(client, state, start)
                else:
                    result, attacker_state = self._honest.step(client, state, start), {}
            alone = _Trained(result.loss, result.metrics, result.memory, attacker_state)
            updates = result.update[None]
            yield self._sent({client: alone}, updates, group, reporter), updates

    def _sent(
        self, results: dict[int, _Trained], updates: Tensor, group: ClientGroup, reporter: Reporter
    ) -> list[ClientOutcome]:
        """In place, an honest client protects its update, and every client encodes it.

        The reports are on what is then sent.
        """
        coded: dict[int, tuple[Memory, dict[str, float]]] = {}
        protected: dict[int, dict[str, float]] = {client: {} for client in results}
        for row, client in enumerate(results):
            if group.protection and client not in group.attackers:
                rng = group.protection.secret.stream("local noise", group.state.round, client)
                protected[client] = group.protection.apply(updates[row], rng)
            if self._coder:
                coded[client] = self._encode(self._coder, updates[row], client, group)
            if client in group.weights:
                updates[row].mul_(group.weights[client])
        samples = dict(zip(results, self._setup.counted[list(results)].tolist(), strict=True))
        outcomes = []
        for report in reporter.reports(samples, updates):
            loss, metrics, memory, attacker_state = results[client := report.client]
            has_overflowed = not isfinite(report.norm) or protected[client].get("overflowed")
            # One overflow must not spoil a client's momentum or control for good. A personal model
            # is not put back, or it would come unharmed through an attack that wrecks everything.
            if has_overflowed and not self._setup.config.algorithm.has_own_model:
                memory = group.state.clients.get(client, {})
            error, of_code = coded.get(client, ({}, {}))
            metrics = protected[client] | metrics | of_code
            outcomes.append(ClientOutcome(report, loss, metrics, memory, attacker_state, error))
        return outcomes

    def _encode(
        self, coder: Coder, update: Tensor, client: int, group: ClientGroup
    ) -> tuple[Memory, dict[str, float]]:
        round, error = group.state.round, group.state.errors.get(client, {})
        with blame(f"client {client} in round {round}"):
            if client in group.attackers and not self._attackers.seat(client)[0].attack.trains:
                return error, coder.send(update, {}, round, client)[1]  # its update stays zero
            return coder.send(update, error, round, client)
