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
from flray.data.text import Texts, Tokenizer
from flray.errors import InputError

Reading = Literal["images", "table", "ids", "values"]

VALUES_AT_ONCE = 1 << 16


class Shift(NamedTuple):
    """The inputs are (raw - offset) / divisor, which is 0 and 1 for most columns."""

    offset: np.ndarray
    divisor: np.ndarray


class Samples(NamedTuple):
    """Inputs (NCHW images or rows of features) and their class indices."""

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
    tokenizer: Tokenizer | None = field(default=None, repr=False, compare=False)
    """The tokenizer of text data, where a sample is a row of token ids."""
    pretrained: Pretrained | None = field(default=None, repr=False, compare=False)
    pixels: Pixels | None = field(default=None, repr=False, compare=False)
    """For images: each pixel's mean and spread, and each channel's range."""

    @property
    def is_image(self) -> bool:
        return len(self.sample) == 3


@dataclass(frozen=True)
class Dataset:
    """Images are uint8 or float32 NCHW, ids int64, all else float32; labels count from 0."""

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
    normalized: bool = False
    """The model standardises each channel of the images."""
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

    @property
    def shape(self) -> DataShape:
        sample, classes = self.x_train.shape[1:], len(self.class_names)
        return DataShape(sample, classes, self.tokenizer, self.pretrained, self._pixels)

    @cached_property
    def _pixels(self) -> Pixels | None:
        """The test images' statistics, which tell an attack nothing about an honest client."""
        return Pixels.of(self.x_test) if self.x_test.ndim == 4 and self.x_test.size else None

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
        digest = hashlib.sha256(json.dumps(described, default=repr).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        for part in (self.clients, self.texts, self.pretrained):
            digest.update(part.digest() if part else b"")
        return digest.hexdigest()

    @cached_property
    def channel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of each channel of the training images, as a model gets them."""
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
