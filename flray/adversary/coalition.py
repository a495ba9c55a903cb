"""What the attackers do together: craft the finished updates, and report on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import isfinite, sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.adversary.binding import Binding
from flray.adversary.knowledge import AttackerView, own_view
from flray.adversary.own_data import OwnData
from flray.adversary.role_group import RoleGroup
from flray.algorithms.personal import kept_by
from flray.arithmetic import kernels
from flray.attacks.base import Attack
from flray.attacks.threat import Role, reads_honest, roles_of
from flray.cell.setup import Setup
from flray.clients.attackers import Attackers, trains_honestly
from flray.clients.coding import Coder
from flray.clients.reports import Reporter
from flray.component import Memory, with_state
from flray.data.dataset import as_tensor
from flray.defenses.context import Report
from flray.models.network import CPU
from flray.randomness import stream
from flray.server.step import Server
from flray.state.base import State
from flray.state.memory import copy_to
from flray.transports.held import Place


@dataclass(frozen=True)
class CraftOrder:
    """What a worker needs to craft a round's malicious updates."""

    state: State
    attackers: dict[int, Place | None]
    """Where each one's trained update lies; None for one that has not trained."""
    honest: dict[int, Place]
    honest_reports: list[Report]
    """The reports of all honest clients, also of those whose update went into a sum."""
    weights: dict[int, float] = field(default_factory=dict)
    """What some attackers have multiplied their update by, after any compression."""


class Crafted(NamedTuple):
    truths: list[Report]
    claims: list[Report]
    alignments: dict[int, float]
    """Each update's cosine with the mean of the other honest updates."""
    attack_state: Memory
    metrics: dict[str, float]
    coded: dict[int, dict[str, float]]
    """Under compression: the metrics of each update that was encoded anew."""

    @property
    def senders(self) -> list[int]:
        return [truth.client for truth in self.truths]


def state_for_crafting(state: State, attack: Attack, attackers: list[int]) -> State:
    """What of the run's state must travel to the worker that crafts."""
    needed = state.for_coalition(knows_server=reads_honest(attack))
    if not any(role.reads_own for role in roles_of(attack)):
        return replace(needed, clients=kept_by(attackers, state.clients))
    theirs = state.for_clients(attackers, ())
    return replace(needed, algorithm=theirs.algorithm, clients=theirs.clients)


def groups_of(
    attack: Attack, attackers: Attackers, clients: Iterable[int]
) -> list[tuple[Role, list[int]]]:
    """Those who may simulate the server come last, and so see what the others send."""
    members: dict[int, list[int]] = {}
    for client in clients:
        members.setdefault(attackers.seat(client)[0].place, []).append(client)
    roles = sorted(roles_of(attack), key=lambda role: role.reads_honest)
    return [(role, members[role.place]) for role in roles if role.place in members]


class Coalition:
    """One round's attackers. They change parameters only, and leave buffers as trained."""

    def __init__(
        self,
        setup: Setup,
        server: Server,
        order: CraftOrder,
        model: np.ndarray,
        matrices: Sequence[np.ndarray],
        device: torch.device,
        attackers: Attackers,
    ) -> None:
        self._setup, self._server, self._attackers, self._order = setup, server, attackers, order
        self._state, self._matrices = replace(order.state, model=model), [*map(as_tensor, matrices)]
        self._model = torch.tensor(model[: server.layout.parameters], device=device)
        self._reporter = Reporter(self._model, server.layout.parameters, server.reported_buffers)
        seen = order.honest.values() if reads_honest(setup.config.attack) else ()
        self._honest = self._to_read(list(seen), server.layout.parameters)
        self._updates = self._gather(list(order.attackers.values()), len(model))
        self._rows = dict(zip(order.attackers, self._updates, strict=True))
        self._coder = Coder.of(setup.config, server.layout)

    def craft(self) -> tuple[Crafted, np.ndarray]:
        config, width = self._setup.config, len(self._model)
        memory = copy_to(self._state.attack, self._model.device)
        truths: dict[int, Report] = {}
        claims: dict[int, Report] = {}
        metrics: dict[str, float] = {}
        coded: dict[int, dict[str, float]] = {}
        for role, clients in groups_of(config.attack, self._attackers, self._rows):
            updates = self._updates_of(clients)
            view = self._view(role, clients, updates, claims)
            samples = {client: int(self._setup.counted[client]) for client in clients}
            binding = self._binding(clients)
            group = RoleGroup(
                self._setup, role, samples, view, self._model, self._reporter, binding
            )
            streams = partial(stream, config.seed, round=self._state.round, client=role.place)
            own = OwnData(self._attackers.honest, clients, self._state, streams("own data"))
            context = group.context(own, streams("craft"))
            if role.attack.crafts_updates:
                with with_state(config.attack, memory):
                    crafted = role.attack.craft(updates[:, :width], context)
                rows = group.senders.as_rows(crafted)
                if binding:
                    rows, logged = binding.sent(rows, self._state.round)
                    coded |= logged
                updates[:, :width] = rows.clone()
            if updates is not self._updates:
                for client, update in zip(clients, updates, strict=True):
                    self._rows[client].copy_(update)
            found = group.senders.truths(updates)
            truths |= zip(clients, found, strict=True)
            claimed = group.senders.claims(found, view.reports, context.rng, context.claims)
            claims |= zip(clients, claimed, strict=True)
            metrics |= {role.metric(name): value for name, value in context.metrics.items()}
        reply = Crafted(
            in_order := [truths[client] for client in self._rows],
            [claims[client] for client in self._rows],
            self._alignments(self._updates[:, :width], in_order),
            copy_to(memory, CPU),
            metrics,
            coded,
        )
        return reply, self._updates.cpu().numpy()

    def _binding(self, clients: list[int]) -> Binding | None:
        if not self._coder:
            return None
        order, width = self._order, len(self._model)
        trained = {c: self._rows[c][:width].clone() for c in clients if order.attackers[c]}
        return Binding(self._coder, clients, trained, order.weights)

    def _updates_of(self, clients: list[int]) -> Tensor:
        if len(clients) == len(self._rows):
            return self._updates
        return torch.stack([self._rows[client] for client in clients])

    def _view(
        self, role: Role, clients: list[int], updates: Tensor, claims: dict[int, Report]
    ) -> AttackerView:
        order, width, counted = self._order, len(self._model), self._setup.counted
        if role.own_only:
            own = self._own_honest(role, clients, updates)
            return own_view(self._setup, self._server, self._state, clients, own, self._reporter)
        others = self._rows.keys() - set(clients)
        view = AttackerView(
            honest=self._honest if role.reads_honest else self._honest[:0],
            clients=tuple(order.honest) if role.reads_honest else (),
            reports=order.honest_reports,
            participants=len(self._rows) + len(order.honest_reports),
            samples=int(counted[list(self._rows)].sum())
            + sum(report.samples for report in order.honest_reports),
            server=self._server,
            state=self._state,
        )
        if not (others and role.reads_honest):
            return view
        reports = (
            claims.get(client) or self._reporter.report(client, int(counted[client]), row)
            for client, row in self._rows.items()
            if client in others
        )
        finite = [report for report in reports if isfinite(report.norm)]
        return replace(view, bystanders=[(r, self._rows[r.client][:width]) for r in finite])

    def _own_honest(self, role: Role, clients: list[int], updates: Tensor) -> Tensor:
        trained = updates[:, : len(self._model)]
        if not role.reads_own:
            return trained[:0]
        if trains_honestly(role.attack):
            return trained.clone()
        model = as_tensor(self._state.model).to(self._model.device)
        own = torch.stack([self._attackers.honest_update(c, self._state, model) for c in clients])
        binding = self._binding(clients)
        return binding.sent(own, self._state.round)[0] if binding else own

    def _row(self, place: Place, width: int) -> Tensor:
        return self._matrices[place.matrix][place.row, :width]

    def _to_read(self, places: list[Place], width: int) -> Tensor:
        """These rows, with no copy if they lie together and the attack will not write into them."""
        if places and self._model.is_cpu and not self._setup.config.attack.writes_in_place:
            matrix, first = places[0]
            if places == [(matrix, first + row) for row in range(len(places))]:
                return self._matrices[matrix][first : first + len(places), :width]
        return self._gather(places, width)

    def _gather(self, places: Sequence[Place | None], width: int) -> Tensor:
        matrix = self._model.new_empty(len(places), width)
        for row, place in zip(matrix, places, strict=True):
            row.copy_(self._row(place, width)) if place else row.zero_()
        return matrix

    def _alignments(self, malicious: Tensor, truths: list[Report]) -> dict[int, float]:
        """For the log alone: no attack sees them."""
        order, width = self._order, len(self._model)
        if len(order.honest) < 2:
            return {}
        rows = list(self._honest) or [self._row(place, width) for place in order.honest.values()]
        total = kernels.weighted_sum(rows, [1.0] * len(rows)).to(self._model)
        square, *products = kernels.rough_dots([total, *rows, *malicious], total)
        theirs = zip(order.attackers, products[len(rows) :], truths, strict=True)
        found = {client: _cosine(along, truth.norm**2, square) for client, along, truth in theirs}
        for report, along in zip(order.honest_reports, products[: len(rows)], strict=True):
            own = report.norm**2
            found[report.client] = _cosine(along - own, own, square - 2 * along + own)
        return found


def _cosine(product: float, square: float, other_square: float) -> float:
    lengths = sqrt(max(square * other_square, 0))
    return min(max(product / lengths, -1), 1) if lengths else 0.0
