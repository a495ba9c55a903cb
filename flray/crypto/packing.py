"""Fixed-point values, packed side by side into the big integers that a scheme encrypts."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, log2
from typing import TYPE_CHECKING

import numpy as np

from flray.errors import InputError

if TYPE_CHECKING:
    from gmpy2 import mpz

MAX_SLOT_BYTES = 6  # float64 holds such integers exactly


@dataclass(frozen=True)
class Packing:
    """A plaintext is the sum of value_j x 2^(8 j slot_bytes), with signed values.

    Sums of plaintexts therefore add slot by slot. Adding `offset` makes every slot positive,
    which is how plaintexts pass to and from bytes.
    """

    slot_bytes: int
    slots: int
    scale: float

    @classmethod
    def fit(cls, *, range: float, precision: float, terms: int, bits: int) -> Packing:
        """The narrowest slots in which `terms` roundings of half a step stay within `precision`."""
        levels = terms * (range / precision + 2)
        slot_bytes = ceil(log2(levels) / 8) if levels < 2**64 else 9
        if slot_bytes > min(MAX_SLOT_BYTES, bits // 8):
            raise InputError(
                f"a range of {range:g} at precision {precision:g} for {terms} clients needs slots "
                f"over {8 * min(MAX_SLOT_BYTES, bits // 8)} bits wide. Lower encryption.range or "
                "clients.per_round, or raise encryption.precision."
            )
        scale = (2 ** (8 * slot_bytes - 1) - terms) / range
        return cls(slot_bytes, bits // (8 * slot_bytes), scale)

    @property
    def plaintext_bytes(self) -> int:
        return self.slots * self.slot_bytes

    @property
    def offset(self) -> mpz:
        from gmpy2 import mpz

        return mpz.from_bytes(self._half.to_bytes(self.slot_bytes, "little") * self.slots, "little")

    @property
    def _half(self) -> int:
        return 1 << (8 * self.slot_bytes - 1)

    def pack(self, values: np.ndarray) -> np.ndarray:
        """A row of little-endian bytes for each plaintext, with `offset` added."""
        shifted = np.full(ceil(len(values) / self.slots) * self.slots, self._half, "<i8")
        shifted[: len(values)] += np.rint(values * self.scale).astype(np.int64)
        # The low bytes of each word are copied as one item, which is much faster than bytewise.
        slots: np.ndarray = np.ndarray(len(shifted), f"V{self.slot_bytes}", shifted, strides=(8,))
        return slots.copy().view(np.uint8).reshape(-1, self.plaintext_bytes)

    def unpack(self, plaintexts: list[mpz]) -> np.ndarray:
        """The values of plaintexts that have `offset` added."""
        slots = to_rows(plaintexts, self.plaintext_bytes).reshape(-1, self.slot_bytes)
        wide = np.zeros((len(slots), 8), np.uint8)
        wide[:, : self.slot_bytes] = slots
        return (wide.view("<i8").ravel() - self._half) / self.scale


def to_rows(numbers: list[mpz], width: int) -> np.ndarray:
    joined = b"".join([number.to_bytes(width, "little") for number in numbers])
    return np.frombuffer(joined, np.uint8).reshape(-1, width)


def from_rows(rows: np.ndarray) -> list[mpz]:
    from gmpy2 import mpz

    joined, width, read = rows.tobytes(), rows.shape[1], mpz.from_bytes
    return [read(joined[at : at + width], "little") for at in range(0, len(joined), width)]
