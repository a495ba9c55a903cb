"""A matrix of which two servers each hold an additive share, and all that they can open of it."""

import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import isfinite, sqrt
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.basis import Basis
from flray.crypto import shares
from flray.crypto.share_server import Address, ShareServer
from flray.crypto.worker import sampled
from flray.transports.held import HeldUpdates
from flray.workers import Handle, InProcess, Reply, Workers

CHUNK_WORDS = 1 << 21  # of all rows together
LEAST_CHUNK_WIDTH = 1024
SIDES = (0, 1)


class ServersInProcess(InProcess):
    """The two servers, for a cell without Ray."""

    def __init__(self) -> None:
        self.servers = [ShareServer() for _ in SIDES]

    def map(self, method: str, calls: Any, *, hold: int = 0, **_: Any) -> Iterator[Reply]:
        for side, (server, call) in enumerate(zip(self.servers, calls, strict=True)):
            (reply,) = InProcess(server).map(method, [call], hold=hold)
            yield reply._replace(call=side)


class Parties:
    """The two servers and the pool, in one round. Shares pass here only as handles."""

    def __init__(self, servers: Workers, pool: Workers) -> None:
        self._servers, self._pool, self._token = servers, pool, uuid.uuid4().hex
        self.bytes = 0
        """From the key centre to the servers, and between those."""

    def pool(self, method: str, calls: Sequence[tuple], hold: int = 0) -> list[Reply]:
        return sorted(self._pool.map(method, calls, hold=hold), key=lambda reply: reply.call)

    def waves(self, count: int) -> Iterator[range]:
        """A chunk for each worker at a time, so that few are in the store at once."""
        width = self._pool.available()
        return (range(count)[start : start + width] for start in range(0, count, width))

    def each(
        self, method: str, chunk: tuple[str, int], *pairs: Sequence[Any], hold: int = 0
    ) -> list[Reply]:
        """Each server gets its own one of each pair."""
        calls = [(Address(self._token, s, chunk), *(pair[s] for pair in pairs)) for s in SIDES]
        replies = self._servers.map(method, calls, hold=hold, homes=SIDES)
        return sorted(replies, key=lambda reply: reply.call)

    def open(self, method: str, part: str, *public: np.ndarray) -> np.ndarray:
        """The servers tell each other their shares of a result."""
        first, second = self.each(method, (part, 0), *((value, value) for value in public))
        self.bytes += 2 * first.value.nbytes
        return shares.join(first.value, second.value)


class Opening(NamedTuple):
    coefficients: np.ndarray
    vector: Tensor


class SharedMatrix(Basis):
    """Some columns of a round's updates.

    A row longer than the bound would wrap round, and could then seem close to any other. A
    deployment needs range proofs against that. Here such a row is scaled down, and counted.
    """

    def __init__(
        self, parties: Parties, name: str, columns: range, fixed: shares.FixedPoint
    ) -> None:
        self._parties, self._name, self._columns, self._fixed = parties, name, columns, fixed
        self.clipped_values = 0
        self.openings: list[Opening] = []

    def send(self, held: HeldUpdates, clients: list[int]) -> None:
        """The clients bound, round and split their updates."""
        parties, bound = self._parties, self._fixed.bound
        matrices, places = held.places(clients)
        rows = [(place.matrix, place.row) for place in places.values()]  # `Place` imports torch
        lengths, samples = self._measured(matrices, rows)
        factors, self._count = bound / np.maximum(lengths, bound), len(clients)
        self.clipped_values = int((lengths > bound).sum()) * len(self._columns)
        self._samples = samples * factors[:, None]  # for the experiment, and not for the servers
        width = max(CHUNK_WORDS // len(clients), LEAST_CHUNK_WIDTH)
        self._chunks = [self._columns[at : at + width] for at in range(len(self._columns))[::width]]
        scales = factors * self._fixed.scale
        for wave in parties.waves(len(self._chunks)):
            calls = [(rows, _slice(self._chunks[chunk]), scales, *matrices) for chunk in wave]
            for chunk, reply in zip(wave, parties.pool("split", calls, hold=2), strict=True):
                parties.each("receive", (self._name, chunk), reply.held)

    @cached_property
    def gram(self) -> np.ndarray:
        return self._products / self._fixed.scale**2

    @cached_property
    def units(self) -> np.ndarray:
        products, squares = self._products, self._products.diagonal()
        are_equal = (products == squares) & (products == squares[:, None])
        return np.eye(self._count)[are_equal.argmax(axis=1)]

    def dots(self, vector: Tensor) -> np.ndarray:
        length = float(kernels.norms(vector[None]))
        if not (length and isfinite(length)):
            return np.full(self._count, length * 0)
        words = shares.to_words(vector.cpu().double().numpy() * (shares.LONGEST / length))
        found = self._parties.open("dots", self._name, words)
        return found * (length / shares.LONGEST / self._fixed.scale)

    def zeros(self) -> Tensor:
        return torch.zeros(len(self._columns))

    def form(self, distinct: np.ndarray, copies: np.ndarray) -> Tensor:
        if len(copies) > 1:
            raise PermissionError("two servers open a rule's result, and never its rows")
        return self.combine(distinct[0], self.lengths)[None]

    def combine(self, coefficients: np.ndarray, lengths: np.ndarray | None = None) -> Tensor:
        """The weights get all the bits that the rows leave: more, if their lengths are known."""
        reach = shares.LONGEST if lengths is None else np.maximum(lengths * self._fixed.scale, 1)
        most = float((np.abs(coefficients) * reach).sum())
        if not (most and isfinite(most)):
            return self.zeros().fill_(most * 0)
        weights = shares.to_words(coefficients / most * shares.LARGEST_SUM)
        found = self._parties.open("combine", self._name, weights)
        vector = torch.from_numpy(found * (most / shares.LARGEST_SUM / self._fixed.scale)).float()
        self.openings.append(Opening(coefficients, vector.clone()))
        return vector

    def rounding_error(self, opening: Opening) -> float:
        """As a share of the true vector's length, on a sample of the columns."""
        true = np.einsum("i,id->d", opening.coefficients, self._samples)
        error = sampled(opening.vector.numpy()) - true
        return sqrt(np.square(error).sum() / np.square(true).sum()) if true.any() else 0.0

    def _measured(self, matrices: list[Handle], places: list[tuple[int, int]]) -> list[np.ndarray]:
        rows: list[list[int]] = [[] for _ in matrices]
        for matrix, row in places:
            rows[matrix].append(row)
        calls = [(own, _slice(self._columns), m) for own, m in zip(rows, matrices, strict=True)]
        found = [iter(reply.value) for reply in self._parties.pool("measure", calls)]
        pairs = (next(found[matrix]) for matrix, _ in places)
        return [np.array(column) for column in zip(*pairs, strict=True)]

    @cached_property
    def _products(self) -> np.ndarray:
        """Beaver's protocol, chunk by chunk."""
        parties, count = self._parties, self._count
        for wave in parties.waves(len(self._chunks)):
            shapes = [(count, len(self._chunks[chunk])) for chunk in wave]
            calls = []
            for chunk, dealt in zip(wave, parties.pool("deal_triple", shapes, hold=2), strict=True):
                masked = parties.each("masked", (self._name, chunk), dealt.held, hold=1)
                calls += [(s, dealt.held[s], *(reply.held for reply in masked)) for s in SIDES]
            results = [reply.held for reply in parties.pool("multiply", calls, hold=1)]
            for chunk, *pair in zip(wave, results[::2], results[1::2], strict=True):
                parties.each("add_products", (self._name, chunk), pair)
            # Each server gets A, AA' and the other's U - A.
            parties.bytes += sum(2 * 8 * rows * (2 * columns + rows) for rows, columns in shapes)
        return parties.open("products", self._name)


def _slice(columns: range) -> slice:
    return slice(columns.start, columns.stop)
