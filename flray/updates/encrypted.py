"""Updates under one key, which the clients share and the server lacks."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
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
        self,
        reports: Iterable[Report],
        held: HeldUpdates,
        keys: KeyHolder,
        watch: Stopwatch,
        parameters: int,
    ) -> None:
        super().__init__(reports)
        self._held, self._keys, self._watch = held, keys, watch
        self._bytes_up = self._bytes_down = self._clipped = 0
        self._parameters, self._rounding = parameters, dict[str, float]()

    def weighted_sum(self, weights: Tensor) -> Tensor:
        keys, self._clipped = self._keys, 0  # a second sum clips the same values
        self._true_sums: dict[int, Any] = defaultdict(float)
        shares = dict(zip(self.clients, weights.tolist(), strict=True))
        with self._watch.phase("encrypt"):
            pieces = map(self._counted, keys.encrypt(shares, self._held))
            chosen = ((each.chunk, each.ciphertext) for each in pieces if each.weight)
            totals = add_ciphertexts(keys.cipher, keys.public, chosen, self._watch)
        self._bytes_down += sum(map(_bytes, totals))
        with self._watch.phase("decrypt"):
            total = keys.decrypt(totals)
        self._rounding = self._rounding or {"rounding_error": self._rounding_error(total)}
        return torch.from_numpy(total)

    def traffic(self, receivers: int, vector_bytes: int, shared_bytes: int) -> dict[str, float]:
        """The clients derive the model and the algorithm's state from the sums themselves."""
        return {
            "bytes/up": self._bytes_up,
            "bytes/down": self._bytes_down * receivers,
            "clipped_values": self._clipped,
            **self._rounding,
        }

    def _counted(self, piece: Encrypted) -> Encrypted:
        self._bytes_up += _bytes(piece.ciphertext)
        if piece.weight:
            self._clipped += piece.clipped
            self._true_sums[piece.chunk] += piece.sample
        return piece

    def _rounding_error(self, total: np.ndarray) -> float:
        """As a share of the true sum's length, on a sample of the parameters."""
        places = self._keys.sampled_places()
        true = np.concatenate([part for _, part in sorted(self._true_sums.items())])
        true, found = true[places < self._parameters], total[places[places < self._parameters]]
        return float(np.linalg.norm(found - true) / np.linalg.norm(true)) if true.any() else 0.0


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
