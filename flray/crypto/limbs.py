"""Arithmetic on many big integers at once, for the cipher `she`.

Each is a row of 32-bit digits in 64-bit words (limbs), and carries are propagated at the end.
Converting each number to and from gmpy2 costs more than the arithmetic on it, so bulk work
stays in NumPy. All of it is exact.
"""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from flray.crypto.base import Ciphertext

if TYPE_CHECKING:
    from gmpy2 import mpz

# 32 products of a 16-bit and a 32-bit digit add up to less than 2^53, which float64 holds exactly.
GROUP = 32


def digits_of(number: mpz, count: int) -> np.ndarray:
    return np.frombuffer(number.to_bytes(4 * count, "little"), "<u4")


class Multiplier:
    """Multiplies rows of little-endian bytes by one fixed number, as a matrix product."""

    def __init__(self, factor: mpz) -> None:
        width = ceil(factor.bit_length() / 32) + GROUP // 2
        self._shifted = np.array([digits_of(factor << 16 * i, width) for i in range(GROUP)], float)

    def add_product(self, limbs: np.ndarray, rows: np.ndarray) -> None:
        """`limbs += rows x factor`. The limbs must be wide enough for the product."""
        halves = widen(rows, 2 * GROUP).view("<u2")
        for start in range(0, halves.shape[1], GROUP):
            product = halves[:, start : start + GROUP].astype(float) @ self._shifted
            target = limbs[:, start // 2 : start // 2 + product.shape[1]]
            target += product[:, : target.shape[1]].astype(np.int64)


def widen(rows: np.ndarray, multiple: int) -> np.ndarray:
    """The same numbers, padded with zeros to a multiple of this many bytes."""
    wide = np.zeros((len(rows), ceil(rows.shape[1] / multiple) * multiple), np.uint8)
    wide[:, : rows.shape[1]] = rows
    return wide


def carry(limbs: np.ndarray) -> np.ndarray:
    """Propagates the carries in place, and returns rows of bytes. No row may overflow."""
    flat = limbs.reshape(-1)
    while (carries := flat >> 32).any():
        flat &= 0xFFFF_FFFF
        flat[1:] += carries[:-1]
    return flat.astype("<u4").view(np.uint8).reshape(len(limbs), -1)


class LimbAdder:
    """Adds rows of big integers. The sum is one digit longer, and left unreduced."""

    def __init__(self) -> None:
        self._limbs: np.ndarray = np.zeros((0, 0), np.int64)

    def add(self, ciphertext: Ciphertext) -> None:
        digits = ciphertext[0].view("<u4")
        if not self._limbs.size:
            self._limbs = np.zeros(digits.shape, np.int64)
        self._limbs += digits

    def total(self) -> Ciphertext:
        return [carry(np.pad(self._limbs, ((0, 0), (0, 1))))]
