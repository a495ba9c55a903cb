"""A worker that does the cryptography of any party: a client, a server or the key centre."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flray.crypto import shares
from flray.crypto.base import Cipher, Ciphertext, Keys

SAMPLED_VALUES = 1000


class Piece(NamedTuple):
    """One chunk of one client's update."""

    row: int
    columns: slice
    weight: float
    first_buffer: int
    """From this column on the weight is `for_buffers`."""
    for_buffers: float


def sampled(values: Any) -> Any:
    """A few values from all over a vector, on which the experiment measures the rounding."""
    return values[:: (len(values) // SAMPLED_VALUES) | 1]


class CryptoWorker:
    """It keeps nothing between calls, so no party learns another's secrets through it."""

    def generate_keys(self, cipher: Cipher) -> Keys:
        """For the key centre: the public key goes to the server, and the secret to the clients."""
        return cipher.generate_keys()

    def encrypt(
        self, cipher: Cipher, terms: int, piece: Piece, secret: Any, updates: np.ndarray
    ) -> tuple[Ciphertext, int, np.ndarray]:
        """The weighted piece's ciphertext, how many values had to be clipped, and a sample."""
        values = updates[piece.row, piece.columns].astype(np.float64)
        clipped = int(np.count_nonzero(np.abs(values) > cipher.range))
        if clipped:
            values.clip(-cipher.range, cipher.range, out=values)
        split = max(piece.first_buffer - piece.columns.start, 0)
        values[:split] *= piece.weight
        values[split:] *= piece.for_buffers
        return cipher.encrypt(secret, values, terms), clipped, sampled(values).copy()

    def decrypt(self, cipher: Cipher, terms: int, total: Ciphertext, secret: Any) -> np.ndarray:
        return cipher.decrypt(secret, total, terms).astype(np.float32)

    def measure(
        self, rows: list[int], columns: slice, updates: np.ndarray
    ) -> list[tuple[float, np.ndarray]]:
        """Each update's length, and a sample of it."""
        parts = (updates[row, columns].astype(np.float64) for row in rows)
        return [(np.sqrt(np.einsum("d,d", part, part)), sampled(part).copy()) for part in parts]

    def split(
        self,
        places: Sequence[tuple[int, int]],
        columns: slice,
        scales: np.ndarray,
        *matrices: np.ndarray,
    ) -> tuple[None, np.ndarray, np.ndarray]:
        """For the clients: splits these columns of their updates into a share for each server."""
        rows = [matrices[matrix][row, columns] for matrix, row in places]
        words = np.empty((len(rows), len(rows[0])), np.uint64)
        for target, row, scale in zip(words, rows, scales, strict=True):
            target[:] = shares.to_words(np.multiply(row, scale, dtype=np.float64))
        return None, *shares.split(words)

    def deal_triple(self, rows: int, columns: int) -> tuple[None, shares.Triple, shares.Triple]:
        """For the key centre: a Beaver triple's share for each server."""
        return None, *shares.deal_triple(rows, columns)

    def multiply(
        self, side: int, triple: shares.Triple, *masked: np.ndarray
    ) -> tuple[None, np.ndarray]:
        """For one server: its share of the inner products, from the masked updates."""
        return None, shares.share_of_products(side, masked[0] + masked[1], triple)
