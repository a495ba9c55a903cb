"""Attacks that send origin + t x direction, and search for t against the defence in use."""

from collections.abc import Callable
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

Search = Annotated[Literal["search"], BeforeValidator(canonical_word)]

TRIES = 20
FIRST_STEP = 10.0
SHRINK = 0.8
# A gain below this share of the distance, or of the honest mean's length, may be rounding.
LEAST_GAIN = 1e-6


class Trial(Protocol):
    """What the server would decide. It costs only what is read."""

    @property
    def update(self) -> Tensor:
        """The defence's result; zero if it would skip the round."""

    @property
    def weights(self) -> Tensor | None:
        """As `simulate` gives them, the attackers first."""

    @property
    def distance(self) -> float:
        """Of the result from the honest updates' plain mean."""

    @property
    def progress(self) -> float:
        """The result's inner product with the direction."""


Line = Callable[[float], Trial]


@dataclass(frozen=True)
class Measured:
    """A trial whose result has been formed."""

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
        return float(kernels.dots(self.update[None], self.direction))


def lazy_mean(rows: Tensor) -> Callable[[], Tensor]:
    return cache(lambda: kernels.weighted_mean(rows, torch.ones(len(rows))))


def simulated_line(
    simulate: Callable[[Tensor], Aggregate], honest: Tensor, origin: Tensor, direction: Tensor
) -> Line:
    """The general path: each try is formed, and the defence runs on all the updates."""
    mean = lazy_mean(honest)
    return lambda t: Measured(*simulate(origin + t * direction), mean, direction)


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
