"""How the clients' learning rate changes over the rounds."""

from abc import abstractmethod
from math import cos, pi, sqrt
from typing import ClassVar

from pydantic import Field, PositiveInt

from flray.capabilities import promise
from flray.component import Component

LEAST_FACTOR = 1e-20  # algorithms divide by the rate, in float32


class Schedule(Component):
    """Scales `training.lr` by round. Within a round the rate stays the same."""

    is_constant: ClassVar[bool] = promise(False)
    """The rate is `training.lr` in every round, so a step may be recorded as a CUDA graph."""

    @abstractmethod
    def scale(self, round: int, rounds: int) -> float:
        """The factor, above zero, for this round out of `rounds`. The first round is 1."""


class Constant(Schedule):
    """`training.lr` in every round."""

    name = "constant"
    is_constant = True

    def scale(self, round: int, rounds: int) -> float:
        return 1.0


class Cosine(Schedule):
    """Half a cosine, from `training.lr` in the first round to zero just after the last."""

    name = "cosine"
    source = "Loshchilov and Hutter 2017"

    def scale(self, round: int, rounds: int) -> float:
        return (1 + cos(pi * (round - 1) / rounds)) / 2


class InverseSqrt(Schedule):
    """`training.lr` divided by the square root of the round's number."""

    name = "inverse_sqrt"

    def scale(self, round: int, rounds: int) -> float:
        return 1 / sqrt(round)


class Stairs(Schedule):
    """Multiplies the rate by `factor` after every so many rounds."""

    name = "step"

    every: PositiveInt = 100
    """The rounds at each rate."""
    factor: float = Field(0.1, gt=0, le=1)
    """What the rate is multiplied by."""

    def scale(self, round: int, rounds: int) -> float:
        return max(self.factor ** ((round - 1) // self.every), LEAST_FACTOR)
