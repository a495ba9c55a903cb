"""Ways to split the training samples among clients."""

import heapq
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from flray.component import Component, share_of
from flray.data.dataset import Dataset
from flray.data.natural import NaturalClients
from flray.errors import InputError

MOST_PAIRS = 100_000_000
PAIRS_SORTED_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Rows:
    """The samples that a partition assigns, in the order of their labels. Each field is a copy."""

    _dataset: Dataset
    _chosen: np.ndarray

    @cached_property
    def x(self) -> np.ndarray:
        """The inputs, before a model scales them."""
        return self._dataset.x_train[self._chosen]

    @cached_property
    def y(self) -> np.ndarray:
        """The labels, as the task's loss gets them."""
        return self._dataset.y_train[self._chosen]

    @property
    def columns(self) -> tuple[str, ...]:
        """The name of each input of a table: `age`, `sex=female`, `age is missing`."""
        return self._dataset.columns

    @cached_property
    def texts(self) -> list[str] | None:
        """Under `data.text`, each sample's text."""
        texts = self._dataset.texts
        return [texts.of_row(row) for row in self._chosen.tolist()] if texts else None

    @cached_property
    def client(self) -> np.ndarray | None:
        """Under `data.client`, each sample's own client, as an index into `client_names`."""
        clients = self._dataset.clients
        return clients.train[self._chosen] if clients else None

    @property
    def client_names(self) -> tuple[str, ...]:
        return self._dataset.clients.names if self._dataset.clients else ()


class Partition(Component):
    """Gives each sample to one client."""

    is_natural: ClassVar[bool] = False
    """The clients are those that the data names, so their number follows from the data."""
    needs_labels: ClassVar[bool] = False
    """It goes by the labels, and so cannot serve a task that has none."""

    def for_data(self, data: Component) -> "Partition":
        """The partition, with any parameter filled in that follows from the config's `data`."""
        return self

    @abstractmethod
    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        """Each sample's client, from 0, or -1 for nobody. Every client must get a sample.

        `labels` are classes. For amounts they are deciles, and for flags each row's rarest.
        A method with one more parameter, named `rows`, gets the samples too, as `flray.Rows`.
        """


class Natural(Partition):
    """The data's own clients: one for each value of `data.client`. `clients.count` follows."""

    name = "natural"
    is_natural = True

    def assign(
        self, labels: np.ndarray, clients: int, rng: np.random.Generator, rows: Rows | None = None
    ) -> np.ndarray:
        assert rows and rows.client is not None
        return rows.client


def natural_clients(partition: Partition, dataset: Dataset) -> NaturalClients | None:
    """The clients that the data names, if the partition uses them."""
    if not partition.is_natural:
        return None
    if not dataset.clients:
        raise InputError(
            "is `natural`, but the data names no clients. Set data.client to their column (csv), "
            "their array (npz) or their level of folders (image_folder).",
            "partition",
        )
    return dataset.clients


class Iid(Partition):
    """Equal shares, drawn at random."""

    name = "iid"

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(labels)) % clients


class Dirichlet(Partition):
    """Each class is shared out in Dirichlet(alpha) proportions.

    A client that is left with nothing takes one sample from the largest, in place of redrawing.
    """

    name = "dirichlet"
    needs_labels = True
    source = "Yurochkin et al. 2019"

    alpha: PositiveFloat = 0.5
    """Smaller is more skewed."""

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        owners = np.empty(len(labels), np.int64)
        for rows in _shuffled_classes(labels, rng):
            ends = np.rint(rng.dirichlet(np.full(clients, self.alpha)).cumsum() * len(rows))
            owners[rows] = ends[:-1].searchsorted(np.arange(len(rows)), side="right")
        sizes = np.bincount(owners, minlength=clients)
        order, starts = owners.argsort(kind="stable"), sizes.cumsum() - sizes
        largest = [(-size, client) for client, size in enumerate(sizes.tolist())]
        heapq.heapify(largest)
        for empty in np.flatnonzero(sizes == 0):
            minus_size, donor = largest[0]
            owners[order[starts[donor] - minus_size - 1]] = empty
            heapq.heapreplace(largest, (minus_size + 1, donor))
        return owners


class LabelQuantity(Partition):
    """Each client holds a fixed number of classes; a class is split evenly among its holders."""

    name = "label_quantity"
    needs_labels = True
    source = "Li et al. 2022"

    labels: PositiveInt = 10
    """Classes a client."""

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        classes = _shuffled_classes(labels, rng)
        dealt = ceil(len(classes) / clients)
        if not dealt <= self.labels <= len(classes):
            raise InputError(
                f"must be from {dealt} to {len(classes)} for {clients} clients to cover "
                f"{len(classes)} classes, but is {self.labels}.",
                "labels",
            )
        if clients * len(classes) > MOST_PAIRS:
            raise InputError(
                f"{clients:,} clients x {len(classes):,} classes is over the limit of "
                f"{MOST_PAIRS:,}. Lower clients.count, or use dirichlet."
            )
        # Deal the classes round the clients first, so that each has a holder; draw the rest.
        preference = rng.random((clients, len(classes)), np.float32)
        turns = np.arange(clients * dealt)
        preference[turns // dealt, rng.permutation(len(classes))[turns % len(classes)]] = -1
        blocks = np.array_split(preference, -(-preference.size // PAIRS_SORTED_AT_ONCE))
        held = np.concatenate([b.argsort(1, "stable")[:, : self.labels].copy() for b in blocks])
        owners = np.empty(len(labels), np.int64)
        for index, rows in enumerate(classes):
            holders = rng.permutation(np.flatnonzero((held == index).any(axis=1)))
            if len(holders) > len(rows):
                raise InputError(
                    f"a class of {len(rows)} samples cannot go to {len(holders)} clients. "
                    "Lower this or clients.count.",
                    "labels",
                )
            owners[rows] = holders[np.arange(len(rows)) % len(holders)]
        return owners


class ByLabel(Partition):
    """Client i holds class i. If the counts differ, the fewer are dealt round again."""

    name = "by_label"
    needs_labels = True
    source = "Wu, Chen and Ling 2023"

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        owners, classes = np.empty(len(labels), np.int64), _shuffled_classes(labels, rng)
        for index, rows in enumerate(classes):
            holders = np.arange(index % clients, clients, len(classes))
            if len(holders) > len(rows):
                raise InputError(
                    f"a class of {len(rows)} samples cannot go to {len(holders)} clients. Lower "
                    "clients.count."
                )
            owners[rows] = np.resize(holders, len(rows))
        return owners


class Similarity(Partition):
    """A `share` of the samples is dealt at random; the rest, sorted by label, is cut into runs."""

    name = "similarity"
    needs_labels = True
    source = "Karimireddy et al. 2020"

    share: float = Field(0.1, ge=0, le=1)
    """1 is IID. At 0 each client holds one run of the sorted samples."""

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        dealt, rest = np.split(
            rng.permutation(len(labels)), [int(share_of(self.share, len(labels)))]
        )
        owners = np.empty(len(labels), np.int64)
        owners[dealt] = np.arange(len(dealt)) % clients
        # The runs fill each client up to an equal size.
        runs = np.sort(np.arange(len(dealt), len(labels)) % clients)
        owners[rest[labels[rest].argsort(kind="stable")]] = runs
        return owners


class SortedShards(Partition):
    """The samples, sorted by label, are cut into equal shards, and those are dealt at random."""

    name = "shards"
    needs_labels = True
    source = "McMahan et al. 2017"

    per_client: PositiveInt = 2
    """Shards a client."""

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        if (shards := clients * self.per_client) > len(labels):
            raise InputError(
                f"{len(labels):,} samples cannot make {shards:,} shards. Lower this or "
                "clients.count.",
                "per_client",
            )
        owners = np.empty(len(labels), np.int64)
        in_order = np.concatenate(_shuffled_classes(labels, rng))
        shard_of_place = np.arange(len(labels)) * shards // len(labels)
        owners[in_order] = (rng.permutation(shards) % clients)[shard_of_place]
        return owners


def _shuffled_classes(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
