"""Uniform quantisation."""

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from flray.compression.base import Code, Compression, CompressionContext


class Quantize(Compression):
    """Rounds each value to the nearest of 2^bits - 1 even levels, and sends one scale.

    The levels run from minus to plus the greatest magnitude in the update, and one of them is zero.
    """

    name = "quantize"
    source = "after Alistarh et al. 2017"
    is_projection = True

    bits: int = Field(8, ge=1, le=16)
    """For each value, from 2 to 16."""

    @field_validator("bits")
    @classmethod
    def _leaves_a_level(cls, bits: int) -> int:
        if bits == 1:
            raise ValueError("must be 2 or more. For one bit, use `compression: sign`.")
        return bits

    def encode(self, update: Tensor, context: CompressionContext) -> Code:
        values, top = update.numpy(), self._top
        scale = abs(values).max()
        levels = np.rint(values / (scale or 1) * top) + top
        return [_packed(levels.astype(np.uint16), self.bits), scale]

    def decode(self, code: Code, context: CompressionContext) -> Tensor:
        (packed, scale), top = code, self._top
        levels = _unpacked(packed, self.bits, context.size).astype(np.float32)
        return torch.from_numpy((levels - top) / top * scale)

    @property
    def _top(self) -> int:
        """How many levels lie above zero."""
        return 2 ** (self.bits - 1) - 1


def _packed(numbers: np.ndarray, bits: int) -> np.ndarray:
    """Their lowest `bits` bits with no gaps: first the lowest bit of each, and so on."""
    if bits % 8 == 0:
        return numbers.astype(f"u{bits // 8}")
    return np.packbits(np.stack([numbers & (1 << bit) != 0 for bit in range(bits)]))


def _unpacked(packed: np.ndarray, bits: int, count: int) -> np.ndarray:
    if bits % 8 == 0:
        return packed
    numbers = np.zeros(count, np.uint16)
    for bit, plane in enumerate(np.unpackbits(packed, count=bits * count).reshape(bits, count)):
        numbers |= plane.astype(np.uint16) << bit
    return numbers
