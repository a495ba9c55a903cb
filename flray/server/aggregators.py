"""The three ways to combine a round's updates: a rule, a selector, or central privacy's mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.matrix import UpdateMatrix
from flray.cell.vector import VectorLayout
from flray.data.dataset import as_tensor
from flray.defenses.base import Rule, Selector, checked_weights
from flray.defenses.buffers import BufferBound
from flray.defenses.context import DefenseContext
from flray.defenses.tries import Tries
from flray.errors import CellError
from flray.models.network import CPU
from flray.server.decision import Decision
from flray.server.holdout import ServerData, ServerHoldout
from flray.state.base import State
from flray.state.memory import next_memory
from flray.transports.simulated import SimulatedUpdates
from flray.transports.updates import Updates


@dataclass(frozen=True)
class Aggregator(ABC):
    shows_senders: ClassVar[bool] = True
    """The algorithm and the optimiser may know who took part."""

    layout: VectorLayout
    data: ServerData
    bound: BufferBound | None
    node: int | None = field(default=None, kw_only=True)
    """Under gossip: the node that aggregates."""

    @abstractmethod
    def decide(
        self, state: State, updates: Updates, rng: np.random.Generator, donated: bool = False
    ) -> tuple[State, Decision]:
        """The state with the next memories of the defence, and its decision."""

    @abstractmethod
    def per_step(
        self,
        state: State,
        updates: Updates,
        weights: Tensor,
        steps: Tensor,
        rng: np.random.Generator,
    ) -> tuple[Tensor | None, float]:
        """The aggregate as if all clients had taken one number of local steps, and that number.

        None stands for the aggregate that the decision already has.
        """

    def _context(
        self, state: State, updates: Updates, rng: np.random.Generator, tries: Tries | None = None
    ) -> DefenseContext:
        context = DefenseContext.about(updates.reports, state.round, rng, tries)
        context.layers, context.shapes = dict(self.layout.layers), dict(self.layout.shapes)
        context.strides = dict(self.layout.strides)
        context.client_lr = self.data.setup.config.client_lr(state.round)
        context.staleness, context.node = dict(state.staleness), self.node
        return context

    def _bound_at(self, state: State) -> BufferBound | None:
        return self.bound and self.bound.at(as_tensor(state.model[self.layout.parameters :]))


class _Holdout(ServerHoldout):
    """All of an attack's tries of a round share one training."""

    def __init__(self, data: ServerData, state: State, tries: Tries | None) -> None:
        super().__init__(data, state)
        self._tries = tries

    def train(self, rng: np.random.Generator) -> Tensor:
        train = super().train
        if not self._tries:
            return train(rng)
        update, self.memory = self._tries.once(
            "holdout", rng, lambda: (train(rng).clone(), self.memory)
        )
        return update.clone()


@dataclass(frozen=True)
class ByRule(Aggregator):
    """The rule and its steps read the updates."""

    rule: Rule

    def decide(
        self, state: State, updates: Updates, rng: np.random.Generator, donated: bool = False
    ) -> tuple[State, Decision]:
        parts, tries = (self.rule, *self.rule.steps), updates.tries
        writes_in_place = any(part.writes_in_place for part in parts)
        context = self._context(state, updates, rng, None if writes_in_place else tries)
        model = as_tensor(state.model[: self.layout.parameters])
        context.model = model.to(updates.device, copy=writes_in_place)
        context.holdout = holdout = _Holdout(self.data, state, tries)
        with ExitStack() as stack:
            defense, *steps = (
                stack.enter_context(next_memory(part, memory, donated))
                for part, memory in zip(parts, (state.defense, *state.steps), strict=True)
            )
            decision = self._apply(updates, context, self._bound_at(state))
        return replace(state, defense=defense, steps=steps, holdout=holdout.memory), decision

    def _apply(
        self, updates: Updates, context: DefenseContext, bound: BufferBound | None
    ) -> Decision:
        if len(updates.reports) < self.rule.required_updates():
            return Decision(context, skipped="too_few_updates")
        result, weights = self.rule.apply_to_matrix(updates.rows(), context)
        if weights is not None and not any(weights.tolist()):
            return Decision(context, skipped="nobody_selected", weights=weights)
        return Decision(context, result, updates.combined_buffers(weights, bound), weights=weights)

    def per_step(
        self,
        state: State,
        updates: Updates,
        weights: Tensor,
        steps: Tensor,
        rng: np.random.Generator,
    ) -> tuple[Tensor | None, float]:
        usual = float(weights @ steps)
        if len(steps.unique()) == 1:
            return None, usual
        # A rule's weights do not say how it clipped or trimmed, so a sum by them would get round
        # it. It decides again, on the updates as if all had taken the usual number of steps.
        scaled = SimulatedUpdates(updates.reports, updates.rows().scaled(usual / steps), CPU)
        return replace(self, bound=None).decide(state, scaled, rng)[1].update, usual


@dataclass(frozen=True)
class BySelector(Aggregator):
    """The selector gets the reports and the sum's length: all that a server without a key sees."""

    selector: Selector
    rounding: float
    """The most that encryption's rounding adds to the length of a sum."""

    def decide(
        self, state: State, updates: Updates, rng: np.random.Generator, donated: bool = False
    ) -> tuple[State, Decision]:
        context = self._context(state, updates, rng)
        with next_memory(self.selector, state.defense, donated) as memory:
            decision = self._select(updates, context, self._bound_at(state))
        return replace(state, defense=memory), decision

    def per_step(
        self,
        state: State,
        updates: Updates,
        weights: Tensor,
        steps: Tensor,
        rng: np.random.Generator,
    ) -> tuple[Tensor | None, float]:
        if len(steps[weights > 0].unique()) == 1:
            return None, float(weights @ steps)
        slowed = weights / steps
        return updates.weighted_sum(kernels.shares(slowed)), 1 / float(slowed.sum())

    def _select(
        self, updates: Updates, context: DefenseContext, bound: BufferBound | None
    ) -> Decision:
        selector, reports = self.selector, updates.reports
        if len(reports) < selector.required_updates():
            return Decision(context, skipped="too_few_updates")
        weights = checked_weights(selector, selector.select(list(reports), context), len(reports))
        if not weights.any():
            return Decision(context, skipped="nobody_selected", weights=weights)
        for_buffers = kernels.shares(bound.weights(reports, weights)) if bound else None
        summed = updates.weighted_sum(kernels.shares(weights), for_buffers)
        total, buffers = summed.tensor_split([self.layout.parameters])
        if bound and for_buffers is not None:
            buffers = bound.audited(buffers, reports, for_buffers)
        decision = Decision(context, UpdateMatrix(total[None]), buffers, "", weights, self.rounding)
        selected = [each for each, weight in zip(reports, weights.tolist(), strict=True) if weight]
        assert decision.length is not None
        if not selector.accept(decision.length, selected, context):
            decision.skipped = "discarded"
        return decision


@dataclass(frozen=True)
class NoisyMean(Aggregator):
    """Central privacy: clips the updates, adds them up with noise, and divides by a fixed number.

    No round is skipped, and the divisor is fixed, since either would tell who took part.
    """

    shows_senders = False

    clip: float | None
    """None under a cipher, where it cannot measure an update, and an attacker need not clip."""
    expected: int
    """The size of a cohort, on average."""
    noise: Callable[[int], Tensor] | None
    """Each round's. None where attackers simulate the server, since they cannot know it."""

    def decide(
        self, state: State, updates: Updates, rng: np.random.Generator, donated: bool = False
    ) -> tuple[State, Decision]:
        count, factors = self.layout.parameters, torch.ones(len(updates.clients)).double()
        if self.clip and updates.clients:
            factors = kernels.clip_factors(updates.lengths(), self.clip)
        noise = self.noise(state.round) if self.noise else torch.zeros(count)
        total, buffers = (updates.noisy_sum(factors, noise) / self.expected).tensor_split([count])
        context = self._context(state, updates, rng)
        return state, Decision(context, UpdateMatrix(total[None]), buffers, weights=factors)

    def per_step(self, *_: object) -> tuple[Tensor | None, float]:
        raise CellError("per_step() needs each client's steps, which central privacy hides.")
