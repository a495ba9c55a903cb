"""What each of the two servers of `two_server` computes on its shares."""

from typing import NamedTuple

import numpy as np

from flray.crypto.shares import Triple, products
from flray.errors import WorkerLost


class Address(NamedTuple):
    """Identifies one server's share of one chunk of columns."""

    token: str
    """Names one attempt at one round."""
    side: int
    chunk: tuple[str, int]


class ShareServer:
    """One of the two servers. It keeps one round's shares, so if it dies that round is rerun."""

    def __init__(self) -> None:
        self._token, self._side = "", 0
        self._shares: dict[tuple[str, int], np.ndarray] = {}
        self._products: dict[str, np.ndarray] = {}

    def load(self) -> str:
        self._token, self._shares, self._products = "", {}, {}
        return ""

    def receive(self, address: Address, share: np.ndarray) -> None:
        if address.token != self._token:
            self._shares, self._products = {}, {}
            self._token, self._side = address.token, address.side
        if address.side != self._side:
            raise PermissionError("a server was sent the other server's share")
        self._shares[address.chunk] = share.copy()  # a view would pin it in Ray's store

    def masked(self, address: Address, triple: Triple) -> tuple[None, np.ndarray]:
        """This server's share of U - A, the masked updates, which both servers may see."""
        return None, self._share(address) - triple.mask

    def add_products(self, address: Address, share: np.ndarray) -> None:
        """Adds a share of one chunk's inner products. Only the sum over all chunks is revealed."""
        self._share(address)
        part = address.chunk[0]
        self._products[part] = self._products.get(part, 0) + share

    def products(self, address: Address) -> np.ndarray:
        self._share(address)
        return self._products.pop(address.chunk[0])

    def dots(self, address: Address, vector: np.ndarray) -> np.ndarray:
        """This server's share of each update's inner product with a public vector."""
        total, start = np.zeros(len(self._share(address)), np.uint64), 0
        for share in self._part(address):
            total += products(share, vector[None, start : start + share.shape[1]])[:, 0]
            start += share.shape[1]
        return total

    def combine(self, address: Address, weights: np.ndarray) -> np.ndarray:
        """This server's share of the updates' sum with public weights."""
        used = np.flatnonzero(weights)
        rows = used if 2 * len(used) < len(weights) else slice(None)
        shares = self._part(address)
        return np.concatenate([np.einsum("i,id->d", weights[rows], each[rows]) for each in shares])

    def _part(self, address: Address) -> list[np.ndarray]:
        self._share(address)
        return [self._shares[key] for key in sorted(self._shares) if key[0] == address.chunk[0]]

    def _share(self, address: Address) -> np.ndarray:
        if address[:2] != (self._token, self._side) or address.chunk not in self._shares:
            raise WorkerLost("a server lacks this round's shares")
        return self._shares[address.chunk]
