"""PoisonedFL, model poisoning that keeps to one direction over all rounds."""

from math import sqrt
from statistics import NormalDist

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from flray.attacks.base import Attack, CraftContext
from flray.attacks.tools import length, normal_like, unit
from flray.component import Need, Sizes

SIGNIFICANCE = 0.01
LEAST_SCALE = 0.5


class PoisonedFl(Attack):
    """Fake clients push every weight the same random way in every round, so that the harm adds up.

    They need no data, and know only the global models. All send c |g| s v / |v|: g is the model's
    last change, s the fixed signs, and v = |g - |g| m / |m|| in each coordinate, with m what they
    sent last, which estimates the honest part of g. Before the first change they send zero. Every
    `every` rounds, c shrinks unless significantly more than half of the weights have moved by s.
    The paper's runs take thousands of rounds.
    """

    name = "poisonedfl"
    source = "Xie, Fang and Gong 2025"
    trains = False

    scale: PositiveFloat = 8.0
    """The first c."""
    decay: float = Field(0.7, gt=0, le=1)
    """What c is multiplied by when it shrinks. It never falls below 0.5 that way."""
    every: int = Field(50, ge=2)
    """The rounds between two tests of whether the weights have moved by s."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=4 * sizes.vector)

    def observe(self, step: Tensor) -> None:
        if step.any():  # after a skipped round they would otherwise send nothing
            self.state["step"] = step.clone()
        # After a test `moved` is None, so that this round's step counts for no test.
        moved = self.state.get("moved")
        self.state["moved"] = torch.zeros_like(step) if moved is None else moved + step

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        state, model = self.state, context.model
        if "signs" not in state:
            signs = normal_like(model, context.rng).sign().to(torch.int8)
            state.update(signs=signs, scale=self.scale, tested=context.round, moved=None)
        elif context.round - state["tested"] >= self.every:
            self._test(context)
        context.log("scale", state["scale"])
        if "step" not in state:
            return torch.zeros_like(model)
        step = state["step"].to(model) / context.server_lr
        size = length(step)
        honest = step - size * unit(state["sent"]) if "sent" in state else step
        sent = state["scale"] * size * state["signs"] * unit(honest.abs())
        if sent.isfinite().all():
            state["sent"] = sent
        return sent

    def _test(self, context: CraftContext) -> None:
        state, count = self.state, len(context.model)
        moved = state["moved"].to(context.model)
        # As the authors do, a weight that has not moved counts by its own sign: a coin's toss.
        aligned = int(
            (torch.where(moved == 0, context.model, moved).sign() == state["signs"]).sum()
        )
        by_chance = round(count / 2 + NormalDist().inv_cdf(1 - SIGNIFICANCE) * sqrt(count) / 2)
        if aligned < by_chance and state["scale"] * self.decay >= LEAST_SCALE:
            state["scale"] *= self.decay
        state.update(tested=context.round, moved=None)
        context.log("aligned", aligned / count)
