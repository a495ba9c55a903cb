"""A member of the crypto pool. It works for the clients' side, and so may hold the key."""

from typing import Any, NamedTuple

import numpy as np

from flray.crypto.base import Cipher, Ciphertext, Keys

SAMPLED_VALUES = 1000


class Piece(NamedTuple):
    """One chunk of one client's update."""

    row: int
    columns: slice
    weight: float


def sampled(values: Any) -> Any:
    """A few values from all over a chunk, on which the experiment measures the rounding."""
    return values[:: (len(values) // SAMPLED_VALUES) | 1]


class CryptoWorker:
    def generate_keys(self, cipher: Cipher) -> Keys:
        """The key centre: the public half goes to the server, the secret to the pool."""
        return cipher.generate_keys()

    def encrypt(
        self, cipher: Cipher, terms: int, piece: Piece, secret: Any, updates: np.ndarray
    ) -> tuple[Ciphertext, int, np.ndarray]:
        """The weighted piece's ciphertext, how many values had to be clipped, and a sample."""
        values = updates[piece.row, piece.columns].astype(np.float64)
        clipped = int(np.count_nonzero(np.abs(values) > cipher.range))
        if clipped:
            values.clip(-cipher.range, cipher.range, out=values)
        values *= piece.weight
        return cipher.encrypt(secret, values, terms), clipped, sampled(values).copy()

    def decrypt(self, cipher: Cipher, terms: int, total: Ciphertext, secret: Any) -> np.ndarray:
        return cipher.decrypt(secret, total, terms).astype(np.float32)
