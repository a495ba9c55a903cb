"""Secret sharing between two servers that do not collude."""

from math import ceil, floor, log2
from typing import Self

from pydantic import Field, model_validator

from flray.crypto.base import Scheme
from flray.crypto.shares import LONGEST, FixedPoint
from flray.errors import InputError


class TwoServer(Scheme):
    """Each of two servers gets an additive share of every update, mod 2^64.

    With Beaver triples they reveal the updates' inner products, and then the rule's result. So
    every rule on inner products works, and no client can fake its norm or its cosine.
    """

    name = "two_server"
    source = "He, Karimireddy and Jaggi 2020"

    range: float = Field(512.0, ge=1e-6, le=1e12)
    """A longer update is scaled down to this length, and the run is flagged."""
    precision: float = Field(4e-6, ge=1e-15, le=1e3)
    """The most that rounding may change a value of an update."""

    @model_validator(mode="after")
    def _fits_a_word(self) -> Self:
        if (rounding := 0.5 / self.for_parameters.scale) > self.precision:
            raise InputError(
                f"is {self.range:g}, at which a word of 64 bits rounds by {rounding:.2g}. Lower it "
                f"to {self.for_buffers.bound:g}, or raise encryption.precision.",
                "range",
            )
        return self

    @property
    def for_parameters(self) -> FixedPoint:
        """The finest fixed point that the range allows, since distances decide who is chosen."""
        return FixedPoint(2.0 ** floor(log2(LONGEST / self.range)), self.range)

    @property
    def for_buffers(self) -> FixedPoint:
        """The widest range that the precision allows, since BatchNorm's variances can be large."""
        scale = 2.0 ** ceil(log2(0.5 / self.precision))
        return FixedPoint(scale, LONGEST / scale)
