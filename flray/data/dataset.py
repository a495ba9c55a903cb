"""A loaded data set, in the one form that the rest of flray reads."""

import hashlib
import json
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.data.natural import NaturalClients
from flray.data.pixels import Pixels
from flray.data.pretrained import Pretrained
from flray.data.table_sample import TableSample
from flray.data.targets import LabelKind, Units, strata_of
from flray.data.text import Texts, Tokenizer
from flray.errors import InputError

Reading = Literal["images", "table", "ids", "values"]

VALUES_AT_ONCE = 1 << 16


class Shift(NamedTuple):
    """The inputs are (raw - offset) / divisor, which is 0 and 1 for most columns."""

    offset: np.ndarray
    divisor: np.ndarray


class Samples(NamedTuple):
    """Inputs (NCHW images or rows of features) and their labels."""

    x: Tensor
    y: Tensor

    def take(self, rows: Tensor | slice) -> "Samples":
        """Returns these rows as a model reads them: ids, or float32 with pixels in [0, 1]."""
        if isinstance(rows, slice):
            x, y = self.x[rows], self.y[rows]
        else:
            x, y = self.x.index_select(0, rows), self.y.index_select(0, rows)
        return Samples(x.float().div_(255) if x.dtype == torch.uint8 else x, y)


class Unsuited(InputError):
    """A component is for another kind of data: an error for one run, `not_applicable` in a grid."""


@dataclass(frozen=True)
class DataShape:
    """What a model or an attack must know to fit the data."""

    sample: tuple[int, ...]
    classes: int
    """The same number as `outputs`, so that a model that is built from it suits every task."""
    tokenizer: Tokenizer | None = field(default=None, repr=False, compare=False)
    """The tokenizer of text data, where a sample is a row of token ids."""
    pretrained: Pretrained | None = field(default=None, repr=False, compare=False)
    pixels: Pixels | None = field(default=None, repr=False, compare=False)
    """For images: each pixel's mean and spread, and each channel's range."""
    labels: LabelKind = "classes"
    """How the task reads the labels."""
    names: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The name of each class or target, if they have any."""
    units: Units | None = field(default=None, repr=False, compare=False)
    """For amounts: each target's mean and spread, by which the labels are standardised."""
    table: TableSample | None = field(default=None, repr=False, compare=False)
    """For numbers that are no images: some test rows, with their columns."""

    @property
    def outputs(self) -> int:
        """The width of a model's last layer: the number of classes, amounts or labels."""
        return self.classes

    @property
    def is_image(self) -> bool:
        return len(self.sample) == 3


@dataclass(frozen=True)
class Dataset:
    """Images are uint8 or float32 NCHW, ids int64, all else float32.

    Classes count from 0. Amounts, which are standardised, and flags have a float32 column each.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    class_names: tuple[str, ...]
    validation: int = 0
    """How many rows at the end of the training set are the user's own validation set."""
    reading: Reading = "images"
    scaling: str = "unchanged"
    shift: Shift | None = None
    saved_sample: tuple[int, ...] = ()
    """The shape of a sample as it was saved."""
    normalized: bool | tuple[float, float] = False
    """The model standardises each channel of the images, by this mean and spread if it has two."""
    clients: NaturalClients | None = None
    """The clients that the data itself names."""
    columns: tuple[str, ...] = ()
    """The name of each input, for a table that has a header."""
    recipe: dict[str, Any] | None = None
    """How such a table's cells became its inputs."""
    texts: Texts | None = None
    tokenizer: Tokenizer | None = None
    """The tokenizer that turned the texts into ids."""
    pretrained: Pretrained | None = None
    """The model that the tokenizer belongs to. It reaches the workers as the data does."""
    ties: np.ndarray | None = None
    """Tied training rows, which are copies or of one group, have the same number here."""
    labels: LabelKind = "classes"
    targets: tuple[str, ...] = ()
    """The names of a table's target columns, where those are no classes."""
    units: Units | None = None
    outputs: int | None = None
    """The width of a model's last layer, where a task's `prepare` has made the labels."""

    @property
    def output_names(self) -> tuple[str, ...]:
        """The classes, or else the targets. Those of an array are named by their places."""
        if self.labels in ("classes", "none"):
            return self.class_names
        return self.targets or tuple(map(str, range(self.y_train[0].size)))

    @cached_property
    def strata(self) -> np.ndarray:
        """For each training row its class, or what splits and partitions take in place of that."""
        return self.y_train if self.labels == "classes" else strata_of(self.labels, self.y_train)

    @property
    def shape(self) -> DataShape:
        sample, names = self.x_train.shape[1:], self.output_names
        inputs = self.tokenizer, self.pretrained, self._pixels
        return DataShape(
            sample, self.outputs or len(names), *inputs, self.labels, names, self.units, self._table
        )

    @cached_property
    def _pixels(self) -> Pixels | None:
        """The test images' statistics, which tell an attack nothing about an honest client."""
        return Pixels.of(self.x_test) if self.x_test.ndim == 4 and self.x_test.size else None

    @cached_property
    def _table(self) -> TableSample | None:
        if self.x_test.ndim == 4 or self.x_test.dtype.kind != "f" or not self.x_test.size:
            return None
        return TableSample.of(self.x_test, self.y_test, self.labels, self.columns, self.recipe)

    @property
    def is_as_saved(self) -> bool:
        return self.reading in ("ids", "values")

    @cached_property
    def holdouts(self) -> dict[int, np.ndarray]:
        """A cache of the holdouts that have been drawn, by the size that was asked for."""
        return {}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a run depends on or stores, however the files are saved."""
        arrays = [self.x_train, self.y_train, self.x_test, self.y_test, *(self.shift or ())]
        arrays += [] if self.ties is None else [self.ties]
        described = [
            [(array.shape, array.dtype.name) for array in arrays],
            [self.class_names, self.columns, self.recipe],
            [self.validation, self.reading, self.normalized],
        ]
        if self.labels != "classes":
            described.append([self.labels, self.targets, self.units, self.outputs])
        digest = hashlib.sha256(json.dumps(described, default=repr).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        for part in (self.clients, self.texts, self.pretrained):
            digest.update(part.digest() if part else b"")
        return digest.hexdigest()

    @cached_property
    def channel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of each channel of the training images, as a model gets them."""
        if isinstance(self.normalized, tuple):
            mean, spread = (np.full((self.x_train.shape[1], 1, 1), n) for n in self.normalized)
            return mean, spread
        x = self.x_train[: len(self.x_train) - self.validation]
        mean, spread = _moments(x, 255 if x.dtype == np.uint8 else 1)
        return mean[:, None, None], spread[:, None, None]

    @cached_property
    def feature_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of each column of a table's training rows."""
        return _moments(self.x_train[: len(self.x_train) - self.validation])

    def train(self, device: torch.device) -> Samples:
        return Samples(as_tensor(self.x_train).to(device), as_tensor(self.y_train).to(device))

    def test(self, device: torch.device) -> Samples:
        return Samples(as_tensor(self.x_test).to(device), as_tensor(self.y_test).to(device))


def _moments(x: np.ndarray, scale: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of `x / scale` for each index of axis 1; 1 if it is constant.

    It works a block at a time, since NumPy would copy all of `x` as float64.
    """
    x = x.reshape(len(x), x.shape[1], -1)
    first = x[0, :, :1].astype(np.float64)  # sums around a typical value lose no digits
    sums = squares = np.zeros(len(first))
    for block in np.array_split(x, min(-(-x.size // VALUES_AT_ONCE), len(x))):
        wide = (
            np.ascontiguousarray(block.swapaxes(0, 1), np.float64).reshape(len(first), -1) - first
        )
        sums, squares = sums + wide.sum(axis=1), squares + np.einsum("cn,cn->c", wide, wide)
    count = x.size // len(first)
    spread = np.sqrt(np.maximum(squares / count - (sums / count) ** 2, 0)) / scale
    return (sums / count + first[:, 0]) / scale, np.where(spread > 0, spread, 1.0)


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's own memory, even where that is shared and read-only."""
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)
