"""The clients' side of encryption: has the crypto pool encrypt updates and decrypt their sum."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flray.crypto.base import Cipher, Ciphertext
from flray.crypto.worker import Piece, sampled
from flray.transports.held import HeldUpdates
from flray.workers import Workers


class Encrypted(NamedTuple):
    """One chunk of one client's update."""

    client: int
    weight: float
    chunk: int
    ciphertext: Ciphertext
    clipped: int
    sample: np.ndarray
    """Of the plaintext: for the experiment's records, and not for the server."""


class KeyHolder:
    """The secret key stays behind a handle, which only the pool's workers open."""

    def __init__(self, cipher: Cipher, pool: Workers, terms: int, size: int) -> None:
        self.cipher, self._pool, self.terms, self._size = cipher, pool, terms, size
        (keys,) = pool.map("generate_keys", [(cipher,)], hold=True)
        self.public, self._secret = keys.value, keys.held
        self.chunks = count = -(-size // cipher.chunk_values)
        self._chunks = [slice(size * i // count, size * (i + 1) // count) for i in range(count)]

    def sampled_places(self) -> np.ndarray:
        """Where in the vector the chunks' samples lie, one chunk after another."""
        return np.concatenate([sampled(range(self._size)[chunk]) for chunk in self._chunks])

    def encrypt(
        self,
        weights: dict[int, float],
        updates: HeldUpdates,
        parameters: int,
        for_buffers: dict[int, float],
    ) -> Iterator[Encrypted]:
        """A client without weight encrypts all the same, unless the scheme is `selected_only`."""
        senders = [c for c, weight in weights.items() if weight or not self.cipher.selected_only]
        usual = max(weights.values())
        calls = (
            (self.cipher, self.terms, piece, self._secret, matrix)
            for c in senders
            for matrix, row in [updates.where[c]]
            for chunk in self._chunks
            for piece in [Piece(row, chunk, weights[c] or usual, parameters, for_buffers[c])]
        )
        for index, result, _ in self._pool.map("encrypt", calls):
            sender, chunk = divmod(index, len(self._chunks))
            yield Encrypted(senders[sender], weights[senders[sender]], chunk, *result)

    def decrypt(self, totals: list[Ciphertext]) -> np.ndarray:
        """A row for each sum, whose chunks come one after another."""
        sums = np.empty((len(totals) // self.chunks, self._size), np.float32)
        calls = ((self.cipher, self.terms, total, self._secret) for total in totals)
        for index, values, _ in self._pool.map("decrypt", calls):
            part = sums[index // self.chunks, self._chunks[index % self.chunks]]
            part[:] = values[: len(part)]
        return sums
