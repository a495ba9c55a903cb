"""Updates in the clear, of which each shard holds some columns and the server none."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.stripes import Kernel, Remote, whole
from flray.defenses.context import Report
from flray.transports.base import Connection, Delivery, Transport
from flray.transports.shard_worker import StripeOrder, stripes_by_shard
from flray.transports.updates import Updates
from flray.workers import Handle, Reply


class ShardedDelivery(Delivery):
    """The workers cut their updates up, and the server only passes the pieces' handles on."""

    def __init__(self, connection: Connection, senders: list[int]) -> None:
        super().__init__(connection.pools.clients)
        assert connection.pools.shards
        self.shards, self.token = connection.pools.shards, uuid.uuid4().hex
        self.parameters, self._most = connection.parameters, connection.most_senders
        self.stripes = stripes_by_shard(self.parameters, self.shards.available())
        self.slots = {client: slot for slot, client in enumerate(sorted(senders))}
        self.buffers: dict[int, np.ndarray] = {}

    def send(
        self, method: str, calls: Iterable[tuple], kept: list[bool], **options: Any
    ) -> Iterator[Reply]:
        count = len(self.stripes)
        calls = ((method, count, keep, *call) for keep, call in zip(kept, calls, strict=True))
        for call, value, held in self.workers.map("for_shards", calls, hold=1 + count, **options):
            if value:
                value, buffers = value
                self._deliver(value.senders, held[1:], buffers)
            yield Reply(call, value, held[0] if value and kept[call] else None)

    def holds_honest(self, were_kept: bool) -> bool:
        return were_kept

    def _deliver(self, clients: list[int], pieces: list[Handle], buffers: np.ndarray) -> None:
        """A later update of a client takes the place of its earlier one."""
        slots = [self.slots[client] for client in clients]
        calls = [(self.token, self._most, slots, piece) for piece in pieces]
        list(self.shards.map("receive", calls, homes=range(len(calls))))
        self.buffers.update(zip(clients, buffers.copy(), strict=True))


@dataclass(frozen=True)
class _Matrix(Remote):
    held: ShardedDelivery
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
            replies = held.shards.map("work", calls, homes=range(len(calls)))
            for reply in sorted(replies, key=lambda reply: reply.call):
                yield torch.tensor(reply.value)

    def derived(self, kernel: Kernel, rows: int) -> Remote:
        return replace(self, shape=(rows, self.shape[1]), recipe=(*self.recipe, kernel))


def _own_columns(stripes: list[slice]) -> list[slice]:
    ends = list(accumulate((stripe.stop - stripe.start for stripe in stripes), initial=0))
    return list(map(slice, ends, ends[1:]))


class ShardedUpdates(Updates):
    def __init__(self, reports: Iterable[Report], held: ShardedDelivery) -> None:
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


class ShardedTransport(Transport[ShardedDelivery]):
    pools = ("shards",)

    def open(self, samples: dict[int, int], keeps_honest: bool) -> ShardedDelivery:
        return ShardedDelivery(self.connection, list(samples))

    def receive(
        self, delivery: ShardedDelivery, reports: Iterable[Report], model: np.ndarray
    ) -> Updates:
        return ShardedUpdates(reports, delivery)
