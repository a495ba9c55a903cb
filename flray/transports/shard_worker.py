"""Holds some stripes of all of a round's updates: what a shard actor does, without Ray."""

from dataclasses import dataclass

import numpy as np
import torch

from flray.arithmetic.stripes import Kernel, stripes_of
from flray.data.dataset import as_tensor
from flray.errors import WorkerLost


def stripes_by_shard(parameters: int, shards: int) -> list[list[slice]]:
    """Dealt in turn, so that all shards work on neighbouring stripes at once."""
    stripes = stripes_of(parameters)
    return [stripes[shard::shards] for shard in range(min(shards, len(stripes)))]


def cut_for_shards(rows: np.ndarray, parameters: int, shards: int) -> list[np.ndarray]:
    dealt = stripes_by_shard(parameters, shards)
    return [np.concatenate([rows[:, columns] for columns in each], axis=1) for each in dealt]


@dataclass(frozen=True)
class StripeOrder:
    token: str
    """Names one attempt at one round."""
    columns: slice
    """Among the shard's own."""
    slots: list[int]
    recipe: tuple[Kernel, ...]
    """What is done to the stripe before the kernel."""
    kernel: Kernel


class ShardWorker:
    """It keeps nothing beyond a round, so after its loss the round is played again."""

    def __init__(self) -> None:
        self.load()

    def load(self) -> str:
        self._matrix, self._token, self._filled = np.empty((0, 0), np.float32), "", set[int]()
        return ""

    def receive(self, token: str, capacity: int, slots: list[int], piece: np.ndarray) -> None:
        if self._matrix.shape != (capacity, piece.shape[1]):
            self.load()  # the old matrix goes before the new one comes
            self._matrix = np.empty((capacity, piece.shape[1]), np.float32)
        if token != self._token:
            self._token, self._filled = token, set()
        self._matrix[slots] = piece
        self._filled.update(slots)

    def work(self, order: StripeOrder, vector: np.ndarray | None) -> np.ndarray:
        if order.token != self._token or not self._filled.issuperset(order.slots):
            raise WorkerLost("a shard lacks this round's updates")
        stripe = torch.from_numpy(self._matrix[:, order.columns])
        is_a_run = order.slots == list(range(len(order.slots)))
        stripe = stripe[: len(order.slots)] if is_a_run else stripe[order.slots]
        for step in order.recipe:
            stripe = step(stripe)
        result = order.kernel(stripe, *(() if vector is None else (as_tensor(vector),)))
        return np.ascontiguousarray(result.numpy())
