"""The interface of a transport. A cell chooses one, and nothing after that asks which it is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from flray.crypto.base import Scheme
from flray.defenses.base import Defense
from flray.defenses.context import Operation, Report
from flray.stopwatch import Stopwatch
from flray.transports.held import HeldUpdates
from flray.transports.outbox import Outbox, OutboxMaker
from flray.transports.updates import Updates
from flray.workers import Pools, Reply, Workers


@dataclass(frozen=True)
class Connection:
    """What any transport is built from."""

    pools: Pools
    watch: Stopwatch
    scheme: Scheme
    most_senders: int
    """In one round. The noise of central privacy counts as a sender."""
    size: int
    """The values in an update: parameters, and then buffers."""
    parameters: int
    buffers: tuple[slice, ...]
    """Each tensor's place among the buffers."""
    reads_reports: bool
    """The defence decides by the clients' norms and cosines."""
    bounds_buffers: bool


class Delivery:
    """One round's updates on their way. Here each stays whole in the workers' object store."""

    is_summed = False
    """The workers add the honest updates up as they make them, and keep none."""

    def __init__(self, workers: Workers) -> None:
        self.workers, self.held = workers, HeldUpdates(workers)
        self.outbox: OutboxMaker = Outbox
        """What a worker collects its updates in."""

    def send(
        self, method: str, calls: Iterable[tuple], kept: list[bool], **options: Any
    ) -> Iterator[Reply]:
        """Makes the calls that produce updates. Those of the `kept` calls can be read again."""
        return self.workers.map(method, calls, hold=1, **options)

    def add(self, partial_sum: np.ndarray | None) -> None:
        """Takes what a worker's outbox has added up."""

    def holds_honest(self, were_kept: bool) -> bool:
        """Whether `held` has the honest updates."""
        return not self.is_summed


DeliveryT = TypeVar("DeliveryT", bound=Delivery)


class Transport(ABC, Generic[DeliveryT]):
    offers: ClassVar[frozenset[Operation]] = frozenset(Operation)
    """What the server can compute from the updates."""
    pools: ClassVar[tuple[str, ...]] = ()
    """The pools that it calls, besides the clients."""
    can_sum: ClassVar[bool] = False
    """Its deliveries are summed, unless the honest updates must be kept."""
    measures_updates: ClassVar[bool] = False
    """It works out norms and cosines itself, so a defence never reads a false report."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @classmethod
    def serves(cls, defense: Defense) -> bool:
        return defense.needs <= cls.offers

    @abstractmethod
    def open(self, samples: dict[int, int], keeps_honest: bool) -> DeliveryT:
        """Begins a round in which the clients with these sample counts train."""

    @abstractmethod
    def receive(self, delivery: DeliveryT, reports: Iterable[Report], model: np.ndarray) -> Updates:
        """What the clients have sent, as far as the server can reach it."""
