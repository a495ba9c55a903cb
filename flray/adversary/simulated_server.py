"""What the server would decide on updates that the attackers have not sent yet.

They know the defence and its state, but not the server's random draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.span import Span, StoredBasis, suits_a_span
from flray.attacks.line import Line, Measured, Trial, lazy_mean
from flray.clients.reports import Reporter
from flray.data.dataset import as_tensor
from flray.defenses.base import Aggregate
from flray.defenses.context import Report
from flray.randomness import stream
from flray.server.decision import Decision, Server, rehearse
from flray.state.base import State
from flray.transports.plain import PlainUpdates
from flray.transports.supposed import SupposedUpdates

LARGEST_VALUE = 1e30  # beyond it a try might overflow float32, which only forming it would show

Claims = Callable[[Tensor, np.random.Generator], list[Report]]


@dataclass(frozen=True)
class SimulatedServer:
    server: Server
    state: State
    seed: int
    attackers: dict[int, int]
    """Each one's samples."""
    honest: Tensor
    honest_reports: list[Report]
    claims: Claims
    """What the attackers would report on these updates."""

    def simulate(self, malicious: Tensor) -> Aggregate:
        rng = stream(self.seed, "simulation", self.state.round)
        is_measured = self.server.measures_reports
        reports = self._truths(malicious) if is_measured else self.claims(malicious, rng)
        rows = dict(zip(self._senders, [*malicious, *self.honest], strict=True))
        updates = PlainUpdates.of(reports + self.honest_reports, rows)
        decision = rehearse(self.server, self.state, updates, rng)
        update = torch.zeros(malicious.shape[1]) if decision.update is None else decision.update
        return Aggregate(update.to(malicious.device), self._weights(decision))

    def line(self, origin: Tensor, direction: Tensor) -> Line | None:
        """The fast path, where it applies: for a rule, which reads no report."""
        if not (self.server.defense.reads_updates and len(self.honest)):
            return None
        stored = torch.cat(
            [self.honest, origin[None].to(self.honest), direction[None].to(self.honest)]
        )
        reach = stored[-2:].abs().amax(dim=1).tolist()
        if not (suits_a_span(stored) and sum(reach) < LARGEST_VALUE):
            return None
        basis, mean, count = StoredBasis(stored), lazy_mean(self.honest), len(self.attackers)
        reports = [Report(client, samples, 1.0, 0.0) for client, samples in self.attackers.items()]
        reports += self.honest_reports
        by_id, rng = np.argsort(self._senders), stream(self.seed, "simulation", self.state.round)
        first_draw = rng.bit_generator.state
        honest_mean, (start, along) = basis.units[:-2].mean(axis=0), basis.units[-2:]

        def attempt(t: float) -> Trial:
            if not reach[0] + abs(t) * reach[1] < LARGEST_VALUE:
                malicious = (stored[-2] + t * stored[-1]).expand(count, -1)
                return Measured(*self.simulate(malicious), mean, stored[-1])
            coefficients = np.concatenate([[start + t * along] * count, basis.units[:-2]])
            updates = SupposedUpdates(reports, Span(basis, coefficients[by_id]), stored.device)
            rng.bit_generator.state = first_draw
            decision = rehearse(self.server, self.state, updates, rng)
            result, weights = None if decision.skipped else decision.result, self._weights(decision)
            if isinstance(result, Span) and result.basis is basis:
                return _Spanned(result, weights, honest_mean, along)
            update = torch.zeros_like(stored[0]) if result is None else result.vector().to(stored)
            return Measured(update, weights, mean, stored[-1])

        return attempt

    @property
    def _senders(self) -> list[int]:
        return [*self.attackers, *(report.client for report in self.honest_reports)]

    def _truths(self, malicious: Tensor) -> list[Report]:
        model = as_tensor(self.state.model).to(malicious.device)
        reporter = Reporter(model, self.server.parameters)
        senders = zip(self.attackers.items(), malicious, strict=True)
        return [reporter.report(client, samples, row) for (client, samples), row in senders]

    def _weights(self, decision: Decision) -> Tensor | None:
        if decision.skipped:
            return torch.zeros(len(self._senders), dtype=torch.float64)
        if decision.weights is None:
            return None
        given = dict(zip(decision.context.clients, decision.weights.tolist(), strict=True))
        return torch.from_numpy(np.array([given.get(client, 0.0) for client in self._senders]))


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
