"""Under gossip the attackers craft for each honest neighbour, as they would for a server."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.adversary.coalition import groups_of
from flray.adversary.knowledge import AttackerView
from flray.adversary.own_data import OwnData
from flray.adversary.role_group import RoleGroup
from flray.arithmetic import kernels
from flray.attacks.threat import Role
from flray.attacks.victim import Victim
from flray.cell.setup import Setup
from flray.clients.attackers import Attackers
from flray.clients.reports import Reporter
from flray.component import Memory, with_state
from flray.data.dataset import as_tensor
from flray.defenses.context import Report
from flray.models.network import CPU
from flray.randomness import stream
from flray.server.nodes import NodeServers, state_at
from flray.state.base import State
from flray.state.memory import copy_for, copy_to


class Encounter(NamedTuple):
    """An honest node that hears from attackers in one round."""

    node: int
    weights: dict[int, int]
    """The Metropolis weight of each node that sends to it, itself included."""
    attackers: list[int]
    memory: Memory
    """Its model, and what its defence remembers if the attack may know that."""

    def share_of(self, clients: list[int]) -> float:
        return sum(self.weights[client] for client in clients) / sum(self.weights.values())


class CraftedForNodes(NamedTuple):
    rows: dict[int, np.ndarray]
    """For each victim a row from each of its attackers: the model sent, less the victim's own."""
    lengths: dict[int, list[float]]
    """Each row's length, which is not finite where the row is not."""
    attack_state: Memory
    lead: int | None
    """The victim that the attack's state follows."""
    metrics: dict[str, float]


class Victims:
    """Crafts for all of a round's victims. `trained` has each node's model after training."""

    def __init__(
        self,
        setup: Setup,
        servers: NodeServers,
        attackers: Attackers,
        state: State,
        encounters: list[Encounter],
        trained: np.ndarray,
    ) -> None:
        self._setup, self._servers, self._attackers = setup, servers, attackers
        self._state, self._encounters, self._trained = state, encounters, trained
        self._device = attackers.honest.client_step.network.device
        self._matrix = np.concatenate([self._seen_by(each, each.attackers) for each in encounters])
        ends = pairwise([0, *accumulate(len(each.attackers) for each in encounters)])
        self._places = {each.node: slice(*own) for each, own in zip(encounters, ends, strict=True)}
        self._rows = {node: self._matrix[place] for node, place in self._places.items()}

    def craft(self) -> CraftedForNodes:
        """Every victim's call starts from the same state and draws, so the attack stays one."""
        attack, round = self._setup.config.attack, self._state.round
        memory, metrics, lead = self._state.attack, dict[str, float](), None
        present = sorted({client for each in self._encounters for client in each.attackers})
        for role, clients in groups_of(self._setup.config.attack, self._attackers, present):
            if not role.attack.crafts_updates:
                continue
            seed, before, left = self._setup.config.seed, memory, None
            streams = [stream(seed, use, round, role.place) for use in ("craft", "own data")]
            starts = [rng.bit_generator.state for rng in streams]
            for encounter, own in self._in_order(set(clients)):
                for rng, start in zip(streams, starts, strict=True):
                    rng.bit_generator.state = start
                victim = Victim(encounter.node, encounter.weights, left)
                with with_state(attack, lent := copy_for(attack, before, self._device)):
                    logged = self._craft(role, encounter, victim, own, clients, *streams)
                    if left is None:
                        memory, left, lead = lent, role.attack.state, encounter.node
                        metrics |= {role.metric(name): value for name, value in logged.items()}
        every = kernels.norms(torch.from_numpy(self._matrix)).tolist()
        lengths = {node: every[place] for node, place in self._places.items()}
        return CraftedForNodes(self._rows, lengths, copy_to(memory, CPU), lead, metrics)

    def _in_order(self, clients: set[int]) -> list[tuple[Encounter, list[int]]]:
        """Each victim of these clients, with those that reach it. The median by weight is first."""
        found = ((each, [c for c in each.attackers if c in clients]) for each in self._encounters)
        ranked = sorted((each for each in found if each[1]), key=lambda e: e[0].share_of(e[1]))
        return [ranked.pop((len(ranked) - 1) // 2), *ranked]

    def _craft(
        self,
        role: Role,
        encounter: Encounter,
        victim: Victim,
        own: list[int],
        everyone: list[int],
        rng: np.random.Generator,
        data_rng: np.random.Generator,
    ) -> dict[str, float]:
        server, state = self._servers[encounter.node], state_at(self._state, encounter.memory)
        width, weights, rows = server.layout.parameters, victim.weights, self._rows[victim.node]
        places = [encounter.attackers.index(client) for client in own]
        if not role.attack.trains:
            rows[places] = 0
        honest = [c for c in weights if c not in encounter.attackers] * role.attack.needs_honest
        model = self._on_device(state.model[:width].copy())
        view = AttackerView(
            honest=self._on_device(self._seen_by(encounter, honest)[:, :width]),
            clients=tuple(honest),
            reports=[],
            participants=len(weights),
            samples=sum(weights.values()),
            server=server,
            state=state,
        )
        reporter = Reporter(model, width)
        view = replace(view, imagine=partial(self._others, encounter, own, view, reporter))
        group = RoleGroup(self._setup, role, {c: weights[c] for c in own}, view, model, reporter)
        # All attackers pool their data, though only some are this victim's neighbours.
        pooled = own + [client for client in everyone if client not in own]
        context = group.context(OwnData(self._attackers.honest, pooled, state, data_rng), rng)
        context.victim = victim
        crafted = role.attack.craft(self._on_device(rows[places, :width]), context)
        rows[places, :width] = group.senders.as_rows(crafted).numpy(force=True)
        return context.metrics

    def _others(
        self, encounter: Encounter, own: list[int], view: AttackerView, reporter: Reporter
    ) -> tuple[Tensor, list[Report]]:
        """All that a copy of the victim gets from others: in a mix, the other attacks' rows too."""
        senders, rows = list(view.clients), view.honest
        for client, row in zip(encounter.attackers, self._rows[encounter.node], strict=True):
            if client not in own and np.isfinite(row).all():
                senders.append(client)
                rows = torch.cat([rows, self._on_device(row[None, : rows.shape[1]])])
        return rows, reporter.reports({c: encounter.weights[c] for c in senders}, rows)

    @np.errstate(over="ignore", invalid="ignore")
    def _seen_by(self, encounter: Encounter, senders: list[int]) -> np.ndarray:
        rows = self._trained.take(senders, axis=0)
        rows -= encounter.memory["model"]
        return rows

    def _on_device(self, values: np.ndarray) -> Tensor:
        return as_tensor(np.ascontiguousarray(values)).to(self._device)
