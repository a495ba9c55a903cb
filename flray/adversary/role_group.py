"""Gives one attack its context for crafting, and makes the reports of its attackers."""

from dataclasses import replace
from functools import cached_property
from math import isfinite

import numpy as np
import torch
from torch import Tensor

from flray.adversary.attendance import Attendance
from flray.adversary.binding import Binding
from flray.adversary.knowledge import AttackerView
from flray.adversary.own_data import OwnData
from flray.adversary.simulated_server import Claims, SimulatedServer
from flray.attacks.base import CraftContext
from flray.attacks.line import Line, simulated_line
from flray.attacks.threat import Role
from flray.cell.setup import Setup
from flray.clients.reports import Reporter
from flray.component import checked_vector
from flray.defenses.base import Aggregate
from flray.defenses.context import Report
from flray.errors import CellError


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
        """`true` has each attacker's real count of samples, or under gossip its weight."""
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
