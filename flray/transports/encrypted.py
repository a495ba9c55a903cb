"""Updates under one key, which the clients share and the server lacks."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.stripes import Matrix
from flray.crypto.base import Adder, Cipher, Ciphertext
from flray.defenses.base import Defense
from flray.defenses.buffers import BufferBound
from flray.defenses.context import Operation, Report
from flray.defenses.steps.bucketing import first_buckets
from flray.stopwatch import Stopwatch
from flray.transports.base import Connection, Delivery, Transport
from flray.transports.held import HeldUpdates
from flray.transports.key_holder import Encrypted, KeyHolder
from flray.transports.updates import OpenedSum, Updates, combined

SMALLEST_BUCKET = 2
KEY_CENTRE = -1
CHUNKS_AT_ONCE = 16  # of several buckets: enough to keep a pool busy, and few to hold


class EncryptedUpdates(Updates):
    """The clients weigh and encrypt, the server adds, and the clients decrypt the sum.

    A rule whose first step makes buckets gets a sum for each, and the key's holders run it.
    """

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
        self._opened: list[OpenedSum] = []
        self._buckets: tuple[Tensor, Tensor] | None = None
        """Their mixing, and their mean buffers."""

    def weighted_sum(self, weights: Tensor, for_buffers: Tensor | None = None) -> Tensor:
        self._clipped = 0  # a second sum clips the same values
        by_client = dict(zip(self.clients, weights.tolist(), strict=True))
        if for_buffers is None:
            return self._decrypted([by_client])[0]
        own = dict(zip(self.clients, for_buffers.tolist(), strict=True))
        return self._decrypted([by_client], own)[0]

    def noisy_sum(self, factors: Tensor, noise: Tensor) -> Tensor:
        """The key centre encrypts the noise. No weight may tell the clients how many took part."""
        terms = self._keys.terms
        if len(self.clients) >= terms:
            raise OverflowError(f"a sum of ciphertexts has room for {terms - 1} clients")
        self._held.add(KEY_CENTRE, noise)
        weights = dict(zip(self.clients, (factors / terms).tolist(), strict=True))
        return self._decrypted([weights | {KEY_CENTRE: 1 / terms}])[0] * terms

    def rows(self) -> UpdateMatrix:
        return _Unopened(len(self.clients), self._bucket_means)

    def combined_buffers(self, weights: Tensor | None, bound: BufferBound | None) -> Tensor:
        assert self._buckets
        mixing, buffers = self._buckets
        of_buckets = None if weights is None else (mixing > 0).double() @ weights
        return combined(buffers, of_buckets, bound)

    def opened(self) -> list[OpenedSum]:
        return self._opened

    def _bucket_means(self, mixing: Tensor) -> UpdateMatrix:
        members = mixing != 0
        if self._buckets or mixing.dim() != 2 or (members.sum(dim=0) > 1).any():
            raise PermissionError("a client's update goes into one bucket")
        if (members.sum(dim=1) < SMALLEST_BUCKET).any():
            raise PermissionError("a bucket of one is never decrypted")
        pairs = (zip(self.clients, row, strict=True) for row in mixing.tolist())
        buckets = [{client: weight for client, weight in each if weight} for each in pairs]
        step = max(CHUNKS_AT_ONCE // self._keys.chunks, 1)
        means = [self._decrypted(buckets[at : at + step]) for at in range(0, len(buckets), step)]
        self._buckets = mixing, torch.cat([each[:, self._parameters :] for each in means])
        return UpdateMatrix(torch.cat([each[:, : self._parameters] for each in means]))

    def _decrypted(
        self, sums: list[dict[int, float]], for_buffers: dict[int, float] | None = None
    ) -> Tensor:
        """A row for each of these weighted sums, which have no client in common."""
        keys, weights = self._keys, {c: weight for each in sums for c, weight in each.items()}
        starts = {c: number * keys.chunks for number, each in enumerate(sums) for c in each}
        self._true_sums: dict[int, Any] = defaultdict(float)
        with self._watch.phase("encrypt"):
            sent = keys.encrypt(weights, self._held, self._parameters, for_buffers or weights)
            pieces = (self._counted(each, sums[0]) for each in sent)
            chosen = ((starts[p.client] + p.chunk, p.ciphertext) for p in pieces if p.weight)
            totals = add_ciphertexts(keys.cipher, keys.public, chosen, self._watch)
        self._bytes_down += sum(map(_bytes, totals))
        with self._watch.phase("decrypt"):
            rows = torch.from_numpy(keys.decrypt(totals))
        self._rounding = self._rounding or {"rounding_error": self._rounding_error(rows[0].numpy())}
        for each, row in zip(sums, rows, strict=True):
            members = [client for client, weight in each.items() if weight and client != KEY_CENTRE]
            self._opened.append(OpenedSum(members, row[: self._parameters]))
        return rows

    def traffic(self, receivers: int, vector_bytes: int, shared_bytes: int) -> dict[str, float]:
        """The clients derive the model and the algorithm's state from the sums themselves."""
        return {
            "bytes/up": self._bytes_up,
            "bytes/down": self._bytes_down * receivers,
            "clipped_values": self._clipped,
            **self._rounding,
        }

    def _counted(self, piece: Encrypted, measured: Container[int]) -> Encrypted:
        """The rounding is measured on the sum of the clients in `measured`."""
        self._bytes_up += _bytes(piece.ciphertext)
        if piece.weight:
            self._clipped += piece.clipped
        if piece.weight and piece.client in measured:
            self._true_sums[piece.chunk] += piece.sample
        return piece

    def _rounding_error(self, total: np.ndarray) -> float:
        """As a share of the true sum's length, on a sample of the parameters."""
        places = self._keys.sampled_places()
        true = np.concatenate([part for _, part in sorted(self._true_sums.items())])
        true, found = true[places < self._parameters], total[places[places < self._parameters]]
        return float(np.linalg.norm(found - true) / np.linalg.norm(true)) if true.any() else 0.0


class EncryptedTransport(Transport[Delivery]):
    offers = frozenset({Operation.WEIGHTED_SUM})
    pools = ("crypto",)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        cipher, pool = connection.scheme, connection.pools.crypto
        assert isinstance(cipher, Cipher)
        self._keys = KeyHolder(cipher, pool, connection.most_senders, connection.size)

    @classmethod
    def serves(cls, defense: Defense) -> bool:
        return super().serves(defense) or bool(first_buckets(defense))

    def open(self, samples: dict[int, int], keeps_honest: bool) -> Delivery:
        return Delivery(self.connection.pools.clients)

    def receive(self, delivery: Delivery, reports: Iterable[Report], model: np.ndarray) -> Updates:
        watch, parameters = self.connection.watch, self.connection.parameters
        return EncryptedUpdates(reports, delivery.held, self._keys, watch, parameters)


class _Unopened(UpdateMatrix):
    """Rows that can only be put into buckets."""

    def __init__(self, count: int, open: Callable[[Tensor], UpdateMatrix]) -> None:
        self._count, self._open = count, open

    def __len__(self) -> int:
        return self._count

    def stored(self) -> Matrix:
        raise PermissionError("EncryptedUpdates offer only the means of buckets")

    def mixed(self, mixing: Tensor) -> UpdateMatrix:
        return self._open(mixing)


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
