"""Attacks that send origin + t x direction, and search for t against the defence in use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from math import inf, isfinite, sqrt
from typing import Annotated, Literal, Protocol

import torch
from pydantic import BeforeValidator
from torch import Tensor

from flray.arithmetic import kernels
from flray.defenses.base import Aggregate
from flray.validation import canonical_word

SearchWord = Annotated[Literal["search"], BeforeValidator(canonical_word)]
AutoWord = Annotated[Literal["auto"], BeforeValidator(canonical_word)]

TRIES = 20
FIRST_STEP = 10.0
SHRINK = 0.8
# A gain below this share of the distance, or of the honest mean's length, may be rounding.
LEAST_GAIN = 1e-6


class Trial(Protocol):
    """What the server would decide for one value of t. Each property is computed when read."""

    @property
    def update(self) -> Tensor:
        """The defence's result; zero if it would skip the round."""

    @property
    def weights(self) -> Tensor | None:
        """Each update's weight in the result, with the attackers first, as in `simulate`."""

    @property
    def distance(self) -> float:
        """The result's distance from the honest updates' plain mean."""

    @property
    def progress(self) -> float:
        """The result's inner product with the direction."""


Line = Callable[[float], Trial]
"""Simulates the round in which all attackers send origin + t x direction, for a given t."""


@dataclass(frozen=True)
class Measured:
    """A trial whose result has been computed as a vector."""

    update: Tensor
    weights: Tensor | None
    honest_mean: Callable[[], Tensor]
    direction: Tensor

    @property
    def distance(self) -> float:
        offset = self.update - self.honest_mean()
        square = float(offset.square().sum())  # float32 is much faster, and torch sums it well
        return sqrt(square) if 1e-30 < square < inf else float(kernels.norms(offset[None]))

    @property
    def progress(self) -> float:
        return kernels.dots(self.update[None], self.direction).item()


def lazy_mean(rows: Tensor) -> Callable[[], Tensor]:
    return cache(lambda: kernels.weighted_mean(rows, torch.ones(len(rows))))


def simulated_line(
    simulate: Callable[[Tensor], Aggregate], honest: Tensor, origin: Tensor, direction: Tensor
) -> Line:
    """The general path: for each t, it computes the attackers' vector and runs the defence."""
    mean = lazy_mean(honest)
    return lambda t: Measured(*simulate(origin + t * direction), mean, direction)


def gain(trial: Trial, attackers: int) -> float:
    """How far the result lies along the line, or -inf if every attacker is left out."""
    if trial.weights is not None and not any(trial.weights.tolist()[:attackers]):
        return -inf
    progress = trial.progress
    return progress if isfinite(progress) else -inf


def doublings(value: float, below: int, above: int) -> list[float]:
    """`value` times each power of two from 2^-below to 2^above."""
    return [value * 2.0**power for power in range(-below, above + 1)]


def strongest(line: Line, values: Iterable[float], attackers: int, usual: float) -> float:
    """The first of `values` with the most gain, or `usual` if the defence rejects them all."""
    best, most = usual, -inf
    for value in values:
        found = gain(line(value), attackers)
        if found - LEAST_GAIN * abs(found) > most:
            best, most = value, found
    return best


def most_distant(line: Line, mean_length: float) -> float:
    """The t of zero or more that takes the result farthest from the honest mean, in 20 tries.

    As in ByzFL's benchmark: steps double from 10 for as long as they gain, and then shrink by a
    fifth each time. A step is taken if it gains.
    """

    def distance(t: float) -> float:
        found = line(t).distance
        return found if isfinite(found) else -inf

    best, farthest, step, growth = 0.0, max(distance(0.0), 0.0), FIRST_STEP, 2.0
    for _ in range(TRIES - 1):
        found = distance(best + step)
        if found > farthest + LEAST_GAIN * (farthest + mean_length):
            best, farthest = best + step, found
        else:
            growth = SHRINK
        step *= growth
    return best
