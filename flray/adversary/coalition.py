"""What the attackers do together: craft the finished updates, and report on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import isfinite, sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.adversary.attendance import Attendance
from flray.adversary.binding import Binding
from flray.adversary.knowledge import AttackerView, own_view
from flray.adversary.own_data import OwnData
from flray.adversary.simulated_server import Claims, SimulatedServer
from flray.algorithms.personal import kept_by
from flray.arithmetic import kernels
from flray.attacks.base import Attack, CraftContext
from flray.attacks.line import Line, simulated_line
from flray.attacks.threat import Role, reads_honest, roles_of
from flray.cell.setup import Setup
from flray.clients.attackers import Attackers, trains_honestly
from flray.clients.coding import Coder
from flray.clients.reports import Reporter
from flray.component import Memory, checked_vector, with_state
from flray.data.dataset import as_tensor
from flray.defenses.base import Aggregate
from flray.defenses.context import Report
from flray.errors import CellError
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
                rows = group.as_rows(crafted)
                if binding:
                    rows, logged = binding.sent(rows, self._state.round)
                    coded |= logged
                updates[:, :width] = rows.clone()
            if updates is not self._updates:
                for client, update in zip(clients, updates, strict=True):
                    self._rows[client].copy_(update)
            found = group.truths(updates)
            truths |= zip(clients, found, strict=True)
            claimed = group.claims(found, view.reports, context.rng, context.claims)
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


class RoleGroup:
    """The round's attackers that run one attack. They reach the round through `view` alone."""

    def __init__(
        self,
        setup: Setup,
        role: Role,
        true: dict[int, int],
        view: AttackerView,
        model: Tensor,
        reporter: Reporter,
        binding: Binding | None = None,
    ) -> None:
        """`true` has what each of them really counts for."""
        self._config, self._role, self._view = setup.config, role, view
        self._model, self._reporter, self._binding = model, reporter, binding
        claim = self._config.attack.claim_samples or role.attack.claim_samples
        self._is_asked = self._config.clients.weights == "samples" and not self._config.gossip
        self._samples = dict.fromkeys(true, claim) if claim and self._is_asked else true
        self._others_samples = view.samples - sum(true.values())

    def context(self, own: OwnData, rng: np.random.Generator) -> CraftContext:
        view, round, samples = self._view, self._view.state.round, sum(self._samples.values())
        ends = (self._config.rounds, self._config.attack.stop, self._role.attack.stop)
        return CraftContext(
            round=round,
            rng=rng,
            model=self._model,
            honest=view.honest if self._role.attack.needs_honest else view.honest[:0],
            participants=view.participants,
            attacker_share=samples / (samples + self._others_samples),
            server_lr=self._config.server.lr,
            simulate=self._simulate,
            fork=lambda: self._server,
            layers=dict(view.server.layout.layers),
            line=self._line,
            attackers=tuple(self._samples),
            honest_clients=view.clients if self._role.attack.needs_honest else (),
            own=own,
            last_round=min(filter(None, ends)) if self._role.attack.needs_last_round else None,  # type: ignore[arg-type]
        )

    def as_rows(self, crafted: Tensor) -> Tensor:
        shape = (len(self._samples), len(self._model))
        if tuple(getattr(crafted, "shape", ())) not in (shape, shape[1:], (1, shape[1])):
            raise CellError(
                f"{self._role.attack.title}.craft must return {shape[0]} rows of {shape[1]} "
                "values, or one such vector."
            )
        return torch.as_tensor(crafted).to(self._model).expand(shape)

    def truths(self, updates: Tensor) -> list[Report]:
        return self._reporter.reports(self._samples, updates)

    def claims(
        self, truths: list[Report], honest: list[Report], rng: np.random.Generator, chosen: Claims
    ) -> list[Report]:
        if chosen is None:
            return self._lies(truths, honest, rng)
        if len(chosen) != len(truths):
            raise CellError(
                f"{self._role.attack.title} must give a claim for each of its {len(truths)} "
                f"attackers, not {len(chosen)}."
            )
        pairs = zip(chosen, truths, strict=True)
        return [claim.in_place_of(truth, self._is_asked) for claim, truth in pairs]

    def _lies(
        self, truths: list[Report], honest: list[Report], rng: np.random.Generator
    ) -> list[Report]:
        """A liar claims values between two honest clients', which no test of reports can tell."""
        if not ((lie := self._role.lie) and honest):
            return truths
        ranked = sorted(honest, key=lambda report: report.cosine)
        ranks, cosines = range(len(ranked)), [report.cosine for report in ranked]
        claims = []
        for truth in truths:
            rank = rng.uniform(0, len(ranked) - 1)
            claim = replace(truth, cosine=float(np.interp(rank, ranks, cosines)))
            if lie != "cosine":
                norm = np.interp(rank, ranks, [report.norm for report in ranked])
                claim = replace(claim, norm=float(norm))
            if lie != "cosine" and self._config.cipher:  # any other server measures these itself
                buffers = ranked[round(rank)].buffer_norms or (0.0,) * len(truth.buffer_norms)
                claim = replace(claim, buffer_norms=buffers)
            claims.append(claim if isfinite(truth.norm) else truth)
        return claims

    def _simulate(self, malicious: Tensor) -> Aggregate:
        return self._server.simulate(malicious)

    def _line(self, origin: Tensor, direction: Tensor) -> Line:
        who, view = f"{self._role.attack.title}, for `line`,", self._view
        origin, direction = (checked_vector(v, self._model, who) for v in (origin, direction))
        # The fast path takes all other rows for honest ones, when it measures a distance.
        is_mixed = len(self._server.others) > len(view.honest) and not self._role.own_only
        fast = None if is_mixed else self._server.fast_line(origin, direction)
        return fast or simulated_line(self._simulate, view.honest, origin, direction)

    @cached_property
    def _server(self) -> SimulatedServer:
        if not (attack := self._role.attack).needs_honest:
            raise CellError(f"{attack.title} simulates the server: set `needs_honest = True`.")
        view, (others, reports) = self._view, self._view.others
        return SimulatedServer(
            server=view.server.for_parameters(),
            state=view.state,
            attackers=self._samples,
            others=others,
            first_reports=reports,
            imitated=view.reports,
            lie=self.claims,
            first_reporter=self._reporter,
            as_rows=self.as_rows,
            is_exposed=attack.writes_in_place,
            binding=self._binding,
            attendance=Attendance.of(view.server, view.state, [*self._samples], reports),
        )


def _cosine(product: float, square: float, other_square: float) -> float:
    lengths = sqrt(max(square * other_square, 0))
    return min(max(product / lengths, -1), 1) if lengths else 0.0
