"""The attackers' copy of the server, on which they try updates that they have not sent yet.

They know the defence and its state, but not the server's random draws. Against a rule, the tries
of one round share all that follows from the other clients' rows (`arithmetic/basis.py`) or from the
state and those draws (`defenses/tries.py`).
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite, sqrt
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from flray.adversary.attendance import Attendance
from flray.adversary.binding import Binding
from flray.arithmetic.basis import StoredBasis
from flray.arithmetic.partly_fixed import PartlyFixed
from flray.arithmetic.span import Span, suits_a_span
from flray.attacks.foresight import Claim
from flray.attacks.line import Line, Measured, Trial, lazy_mean, simulated_line
from flray.cell.failures import IN_A_TRY, blame
from flray.clients.reports import Reporter
from flray.defenses.base import Aggregate
from flray.defenses.context import Report
from flray.defenses.tries import Tries
from flray.errors import CellError
from flray.randomness import stream
from flray.server.decision import Decision
from flray.server.step import Server
from flray.state.base import State
from flray.transports.plain import PlainUpdates
from flray.transports.simulated import SimulatedUpdates
from flray.transports.updates import Updates

LARGEST_VALUE = 1e30  # beyond it a try might overflow float32, which only forming it would show

Claims = Sequence[Claim] | None
Lie = Callable[[list[Report], list[Report], np.random.Generator, Claims], list[Report]]
"""What the attackers report, from their true reports and the honest ones that they imitate."""


@dataclass(frozen=True)
class SimulatedServer:
    server: Server
    state: State
    attackers: dict[int, int]
    """Each one's samples."""
    others: Tensor
    first_reports: list[Report]
    """The others' reports in the real round."""
    imitated: list[Report]
    lie: Lie
    first_reporter: Reporter
    as_rows: Callable[[Tensor], Tensor]
    """Checks what an attack has given, and makes it a row for each attacker."""
    is_exposed: bool
    """The attack may write into `others`."""
    binding: Binding | None = None
    """Under compression, what arrives of the attackers' updates."""
    attendance: Attendance | None = None
    """Who stays in later rounds, where the server may stop asking some."""
    decision: Aggregate | None = None
    is_real_round: bool = True

    @property
    def model(self) -> Tensor:
        parameters = self.state.model[: self.server.layout.parameters]
        return torch.tensor(parameters, device=self.others.device)

    @cached_property
    def reports(self) -> list[Report]:
        if self.is_real_round:
            return self.first_reports
        samples = {report.client: report.samples for report in self.first_reports}
        return self._reporter.reports(samples, self.others)

    @property
    def remembers(self) -> bool:
        return any((self.state.defense, *self.state.steps, self.state.steering))

    @property
    def standing(self) -> float | None:
        if not self.attendance:
            return None
        return float(self.attendance.standings(self.state)[: len(self.attackers)].mean())

    def simulate(self, updates: Tensor, claims: Claims = None, draw: int = 0) -> Aggregate:
        """What the defence would decide in this round, to the bit, had it the same draws."""
        rng = self._rng(draw)
        return self._aggregate(self._decision(self._received(updates, claims, rng), rng))

    def step(
        self, updates: Tensor, others: Tensor | None = None, claims: Claims = None, draw: int = 0
    ) -> Self:
        if others is not None:
            return self.meeting(others).step(updates, None, claims, draw)
        rng = self._rng(draw)
        received = self._received(updates, claims, rng)
        with _in_a_try():
            state, result = self.server.step(self.state, received, lambda _: rng)
        state, decision = replace(state, round=state.round + 1), self._aggregate(result.decision)
        return replace(self, state=state, decision=decision, is_real_round=False)

    def meeting(self, others: Tensor) -> Self:
        if tuple(getattr(others, "shape", ())) != self.others.shape:
            raise CellError(
                f"a fork needs `others` of the shape {tuple(self.others.shape)}, like its own "
                "`others`."
            )
        others = torch.as_tensor(others).detach().to(self.others)
        return replace(self, others=others, is_real_round=False)

    def line(self, origin: Tensor, direction: Tensor) -> Line:
        fast = self.fast_line(origin, direction)
        return fast or simulated_line(self.simulate, self.others, origin, direction)

    def fast_line(self, origin: Tensor, direction: Tensor) -> Line | None:
        """A fast path for tries along a line, against a rule. None where it does not apply."""
        if self.binding or self._absent or not self._basis:  # a code bends the line
            return None
        ends = torch.stack([origin, direction]).to(self.others)
        reach = ends.abs().amax(dim=1).tolist()
        if not sum(reach) < LARGEST_VALUE:
            return None
        basis, mean = self._basis.extended(ends), lazy_mean(self._basis.matrix)
        stored, count = basis.matrix, len(self.attackers)
        reports = [Report(client, samples, 1.0, 0.0) for client, samples in self.attackers.items()]
        reports += self.reports
        by_id, is_attacker = self._by_id, self._by_id < count
        at_start = basis.units[np.where(is_attacker, -2, by_id - count)]
        first = SimulatedUpdates(reports, Span(basis, at_start), stored.device, self._tries)
        slope = is_attacker[:, None] * basis.units[-1]
        honest_mean, along = basis.units[:-2].mean(axis=0), basis.units[-1]

        def attempt(t: float) -> Trial:
            if not reach[0] + abs(t) * reach[1] < LARGEST_VALUE:
                malicious = (stored[-2] + t * stored[-1]).expand(count, -1)
                return Measured(*self.simulate(malicious), mean, stored[-1])
            updates = first.with_rows(Span(basis, at_start + t * slope))
            decision = self._decision(updates, self._rng())
            result, weights = None if decision.skipped else decision.result, self._weights(decision)
            if isinstance(result, Span) and result.basis is basis:
                return _Spanned(result, weights, honest_mean, along)
            update = torch.zeros_like(stored[0]) if result is None else result.vector().to(ends)
            return Measured(update, weights, mean, stored[-1])

        return attempt

    @cached_property
    def _basis(self) -> StoredBasis | None:
        """The other clients' rows, for all tries to share. None where that does not apply."""
        are_finite = _are_finite(self.reports)
        if (
            self.server.config.rule
            and len(self.others)
            and are_finite
            and suits_a_span(self.others)
        ):
            return StoredBasis(self.others.clone() if self.is_exposed else self.others)
        return None

    @cached_property
    def _absent(self) -> set[int]:
        return self.attendance.absent(self.state) if self.attendance else set()

    @cached_property
    def _measures_updates(self) -> bool:
        """Whether the server finds out for itself what a report would tell it."""
        return self.server.reads_reports and self.server.config.transport().measures_updates

    @cached_property
    def _reporter(self) -> Reporter:
        first = self.first_reporter
        return first if self.is_real_round else first.against(self.model)

    @cached_property
    def _imitated(self) -> list[Report]:
        if self.is_real_round:
            return self.imitated
        return [report for report in self.reports if isfinite(report.norm)]

    @cached_property
    def _other_rows(self) -> tuple[Tensor, ...]:
        return self.others.unbind()

    @cached_property
    def _tries(self) -> Tries:
        return Tries()

    @cached_property
    def _senders(self) -> list[int]:
        return [*self.attackers, *(report.client for report in self.first_reports)]

    @cached_property
    def _by_id(self) -> np.ndarray:
        return np.argsort(self._senders)

    @cached_property
    def _stream(self) -> tuple[np.random.Generator, Any]:
        rng = stream(self.server.config.seed, "simulation", self.state.round)
        return rng, rng.bit_generator.state

    def _rng(self, draw: int = 0) -> np.random.Generator:
        """Tries get the same draws. To rewind a stream takes less than to make one."""
        if draw or not self._can_rewind:
            return stream(self.server.config.seed, "simulation", self.state.round, draw)
        rng, start = self._stream
        rng.bit_generator.state = start
        return rng

    @cached_property
    def _can_rewind(self) -> bool:
        """Not if anything spawns streams from it, as the holdout's augmentation or a plugin may."""
        config = self.server.config
        parts = config.defense, *config.defense.all_steps, config.algorithm, config.server.optimizer
        has_plugin = any(part.writes_in_place for part in (*parts, config.selection))
        return not (config.training.augment or has_plugin)

    def _received(self, updates: Tensor, claims: Claims, rng: np.random.Generator) -> Updates:
        malicious = self.as_rows(updates).detach()
        if self.binding:
            malicious, _ = self.binding.sent(malicious, self.state.round)
        reports = _reports_on(malicious, self.attackers, self._reporter)
        if not self._measures_updates:
            reports = self.lie(reports, self._imitated, rng, claims)
        elif claims:  # it can measure all but the sample counts
            reports = self.lie(reports, [], rng, [Claim(each.samples) for each in claims])
        reports += self.reports
        if self._absent:
            reports = [report for report in reports if report.client not in self._absent]
        elif self.others.is_cpu and self._basis and _are_finite(reports):
            new, count = malicious[:1] if _is_one_row(malicious) else malicious, len(self.others)
            places = [*(count + row % len(new) for row in range(len(malicious))), *range(count)]
            matrix = PartlyFixed(self._basis, new, [places[sender] for sender in self._by_id])
            return SimulatedUpdates(reports, matrix, self.others.device, self._tries)
        rows = dict(zip(self._senders, [*malicious, *self._other_rows], strict=True))
        return PlainUpdates.of(reports, rows)

    def _decision(self, updates: Updates, rng: np.random.Generator) -> Decision:
        with _in_a_try():
            return self.server.aggregator.decide(self.state, updates, rng)[1]

    def _aggregate(self, decision: Decision) -> Aggregate:
        update = torch.zeros(self.others.shape[1]) if decision.update is None else decision.update
        return Aggregate(update.to(self.others.device), self._weights(decision))

    def _weights(self, decision: Decision) -> Tensor | None:
        if decision.skipped:
            return torch.zeros(len(self._senders), dtype=torch.float64)
        if decision.weights is None:
            return None
        given = dict(zip(decision.context.clients, decision.weights.tolist(), strict=True))
        return torch.from_numpy(np.array([given.get(client, 0.0) for client in self._senders]))


@contextmanager
def _in_a_try() -> Iterator[None]:
    """The cell fails, since to pass over a try that stops the server would flatter the defence."""
    try:
        with blame("the server"):
            yield
    except CellError as error:
        raise type(error)(f"{IN_A_TRY}{error}") from None


def _is_one_row(rows: Tensor) -> bool:
    """Whether they are one vector that has been expanded, as most attacks give."""
    return rows.stride(0) == 0


def _reports_on(rows: Tensor, samples: dict[int, int], reporter: Reporter) -> list[Report]:
    """The true reports of these attackers, from each one's samples."""
    if _is_one_row(rows):
        same = reporter.report(0, 0, rows[0])
        return [Report(c, n, same.cosine, same.norm, same.buffer_norms) for c, n in samples.items()]
    return reporter.reports(samples, rows)


def _are_finite(reports: list[Report]) -> bool:
    return all(isfinite(report.norm) and isfinite(report.cosine) for report in reports)


@dataclass(frozen=True)
class _Spanned:
    """A trial whose result is known by its coefficients, as the mean and the direction are."""

    result: Span
    weights: Tensor | None
    honest_mean: np.ndarray
    direction: np.ndarray

    @property
    def update(self) -> Tensor:
        return self.result.vector()

    @property
    def distance(self) -> float:
        offset = self.result.coefficients[0] - self.honest_mean
        return sqrt(max(offset @ self.result.basis.gram @ offset, 0))

    @property
    def progress(self) -> float:
        return float(self.result.coefficients[0] @ self.result.basis.gram @ self.direction)
