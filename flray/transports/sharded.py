"""Updates in the clear, of which each shard holds some columns and the server none."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.stripes import Kernel, Remote, whole
from flray.defenses.context import Operation, Report
from flray.transports.shard_worker import StripeOrder, stripes_by_shard
from flray.transports.updates import Updates
from flray.workers import Handle, Workers


class ShardedRound:
    """One round's updates on the shards. The server only passes their handles on."""

    def __init__(self, workers: Workers, parameters: int, senders: list[int], most: int) -> None:
        self.workers, self.parameters, self.token = workers, parameters, uuid.uuid4().hex
        self.stripes = stripes_by_shard(parameters, workers.available())
        self.slots = {client: slot for slot, client in enumerate(sorted(senders))}
        self.buffers: dict[int, np.ndarray] = {}
        self._most = most

    def deliver(self, clients: list[int], pieces: list[Handle], buffers: np.ndarray) -> None:
        """A later update of a client takes the place of its earlier one."""
        slots = [self.slots[client] for client in clients]
        calls = [(self.token, self._most, slots, piece) for piece in pieces]
        list(self.workers.map("receive", calls, homes=range(len(calls))))
        self.buffers.update(zip(clients, buffers.copy(), strict=True))


@dataclass(frozen=True)
class _Matrix(Remote):
    held: ShardedRound
    slots: list[int]
    shape: tuple[int, int]
    recipe: tuple[Kernel, ...] = ()

    def each(self, kernel: Kernel, vector: Tensor | None) -> Iterator[Tensor]:
        """In waves of a stripe for each shard, so that few results are held at once."""
        held, places = self.held, [_own_columns(stripes) for stripes in self.held.stripes]
        for wave in range(len(places[0])):
            calls = [
                (
                    StripeOrder(held.token, own[wave], self.slots, self.recipe, kernel),
                    None if vector is None else vector[stripes[wave]].cpu().numpy(),
                )
                for stripes, own in zip(held.stripes, places, strict=True)
                if wave < len(own)
            ]
            replies = held.workers.map("work", calls, homes=range(len(calls)))
            for reply in sorted(replies, key=lambda reply: reply.call):
                yield torch.tensor(reply.value)

    def derived(self, kernel: Kernel, rows: int) -> Remote:
        return replace(self, shape=(rows, self.shape[1]), recipe=(*self.recipe, kernel))


def _own_columns(stripes: list[slice]) -> list[slice]:
    ends = list(accumulate((stripe.stop - stripe.start for stripe in stripes), initial=0))
    return list(map(slice, ends, ends[1:]))


class ShardedUpdates(Updates):
    offers = frozenset(Operation)

    def __init__(self, reports: Iterable[Report], held: ShardedRound) -> None:
        super().__init__(reports)
        slots = [held.slots[client] for client in self.clients]
        self._held, self._matrix = held, _Matrix(held, slots, (len(slots), held.parameters))

    def weighted_sum(self, weights: Tensor, for_buffers: Tensor | None = None) -> Tensor:
        buffers = kernels.combine(self.buffers(), weights if for_buffers is None else for_buffers)
        return torch.cat([kernels.combine(self._matrix, weights), buffers])

    def rows(self) -> UpdateMatrix:
        return UpdateMatrix(self._matrix)

    def matrix(self) -> Tensor:
        return whole(self._matrix)

    def buffers(self) -> Tensor:
        return torch.from_numpy(np.stack([self._held.buffers[client] for client in self.clients]))
