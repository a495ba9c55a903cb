"""Updates under one key, which the clients share and the server lacks."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from flray.crypto.base import Adder, Cipher, Ciphertext
from flray.defenses.context import Report
from flray.stopwatch import Stopwatch
from flray.updates.base import Updates
from flray.updates.held import HeldUpdates
from flray.updates.key_holder import Encrypted, KeyHolder


class EncryptedUpdates(Updates):
    """The clients weigh and encrypt, the server adds, and the clients decrypt the sum."""

    def __init__(
        self, reports: Iterable[Report], held: HeldUpdates, keys: KeyHolder, watch: Stopwatch
    ) -> None:
        super().__init__(reports)
        self._held, self._keys, self._watch = held, keys, watch
        self._bytes_up = self._bytes_down = self._clipped = 0

    def weighted_sum(self, weights: Tensor) -> Tensor:
        keys, self._clipped = self._keys, 0  # a second sum clips the same values
        shares = dict(zip(self.clients, weights.tolist(), strict=True))
        with self._watch.phase("encrypt"):
            pieces = map(self._counted, keys.encrypt(shares, self._held))
            chosen = ((each.chunk, each.ciphertext) for each in pieces if each.weight)
            totals = add_ciphertexts(keys.cipher, keys.public, chosen, self._watch)
        self._bytes_down += sum(map(_bytes, totals))
        with self._watch.phase("decrypt"):
            return torch.from_numpy(keys.decrypt(totals))

    def traffic(self, receivers: int, vector_bytes: int, shared_bytes: int) -> dict[str, float]:
        """The clients derive the model and the algorithm's state from the sums themselves."""
        return {
            "bytes/up": self._bytes_up,
            "bytes/down": self._bytes_down * receivers,
            "clipped_values": self._clipped,
        }

    def _counted(self, piece: Encrypted) -> Encrypted:
        self._bytes_up += _bytes(piece.ciphertext)
        self._clipped += piece.clipped if piece.weight else 0
        return piece


def add_ciphertexts(
    cipher: Cipher, public: Any, pieces: Iterable[tuple[int, Ciphertext]], watch: Stopwatch
) -> list[Ciphertext]:
    """All that the server does with the updates: a sum for each chunk, formed as they arrive."""
    sums: dict[int, Adder] = defaultdict(lambda: cipher.adder(public))
    for chunk, ciphertext in pieces:
        with watch.phase("aggregate"):
            sums[chunk].add(ciphertext)
    with watch.phase("aggregate"):
        return [sums.pop(chunk).total() for chunk in sorted(sums)]


def _bytes(ciphertext: Ciphertext) -> int:
    return sum(part.nbytes for part in ciphertext)
