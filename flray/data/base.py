"""The base class of data sets."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from flray.capabilities import keeping
from flray.component import Component, share_of
from flray.data.arrays import as_dataset, check_numbers
from flray.data.copies import EqualRows, copies_among
from flray.data.dataset import Dataset, Reading
from flray.data.holdout import held_out
from flray.data.natural import NOBODY, clients_from_names, rows_to_test
from flray.data.splitting import TEST, TRAIN, VALIDATION, drawn_split, given_split
from flray.data.targets import FOR_AMOUNTS, LabelKind, as_kind, kind_shown, strata_of
from flray.errors import InputError
from flray.randomness import stream

Arrays = tuple[Any, ...]


class Subset(NamedTuple):
    """The training, test or validation set, as it was read from the files."""

    x: np.ndarray
    y: np.ndarray
    clients: np.ndarray | None = None
    """Each sample's client, by name."""
    groups: np.ndarray | None = None
    """Each sample's group, by name."""


class DataSource(Component):
    """Loads arrays once, on the driver; flray hands them to the workers."""

    holdout: NonNegativeFloat | Literal["large"] | None = None
    """Training samples kept from all clients: a count, or a fraction below 1. By default 100,
    or a twentieth of a smaller set. A job that tunes gets `large`: a fifth, from 200 to 2,000, but
    at most a third. With a validation set it is taken from that, by default all."""
    server_share: float = Field(0.5, gt=0, le=1)
    """The share of the holdout that a rule gets as the server's data. A rule that reads it is
    scored on the rest. At 1 it gets all, and `holdout_accuracy` is of rows that it has seen."""
    equal_rows: EqualRows = "auto"
    """Rows with equal inputs stay `together`, on one side of every split, or are `independent`
    samples. `auto` keeps them together, unless the data has so few distinct rows that new samples
    would repeat them too."""
    read_as: Reading | None = None
    """What the inputs are, where their shape and the model leave it open: `images`, a `table`,
    whole-number `ids`, or `values` that keep their shape and size."""
    layout: Literal["nchw", "nhwc"] | None = None
    """The order of the images' axes, where their shape leaves it open."""
    scale: PositiveFloat | None = None
    """What to divide pixels by, where their range leaves it open."""
    normalize: bool | tuple[float, PositiveFloat] = False
    """Standardise each channel of the images by the training set's mean and spread, or by these
    two, as in [0.5, 0.5]. That happens inside the model, so attacks and the saved model still get
    pixels. A table is always standardised."""

    has_class_labels: ClassVar[bool] = False
    """Its labels are known to name classes, however much they may look like amounts."""

    @field_validator("holdout")
    @classmethod
    def _count_or_fraction(cls, holdout: float | str | None) -> float | str | None:
        if isinstance(holdout, float) and holdout > 1 and holdout % 1:
            raise ValueError(f"{holdout} is neither a count nor a fraction below 1.")
        return holdout

    @abstractmethod
    def load(self, rng: np.random.Generator) -> Arrays:
        """x_train, y_train, x_test, y_test and perhaps x_val, y_val, as an npz file may hold them.

        `rng` is the same for every seed, since all cells share the data.
        """

    def needs_download(self) -> bool:
        return False

    def dataset(self, labels: LabelKind | None = "classes") -> Dataset:
        """The data, with its labels read as a task asks. None leaves that to what they show."""
        return self._kept_apart(self._as_dataset(self.load(stream(0, "data")), labels))[0]

    def _kept_apart(
        self, data: Dataset, groups: np.ndarray | None = None
    ) -> tuple[Dataset, np.ndarray]:
        """Drops the training rows that leak into another set. Also returns which are kept."""
        count = len(data.y_train)
        if self.equal_rows == "independent" and groups is None:
            return data, np.ones(count, bool)
        sizes = count - data.validation, data.validation, len(data.y_test)
        sides = np.repeat([TRAIN, VALIDATION, TEST], sizes)
        y = np.concatenate([data.y_train, data.y_test])
        strata = y if data.labels == "classes" else strata_of(data.labels, y)
        x = np.concatenate([data.x_train, data.x_test])
        copies = copies_among([x], strata.max() + 1, self.equal_rows)
        del x
        split = given_split(strata, sides, copies=copies, groups=groups)
        if not (is_kept := split.is_train[:count]).all():
            x, y = data.x_train[is_kept], data.y_train[is_kept]
            validation = int(np.count_nonzero(is_kept[sizes[0] :]))
            data = replace(data, x_train=x, y_train=y, validation=validation)
        return replace(data, ties=split.ties), is_kept

    def _as_dataset(self, arrays: Arrays, labels: LabelKind | None) -> Dataset:
        data = as_dataset(arrays, self.read_as, self.layout, self.scale, labels)
        if not self.normalize or data.reading == "table":
            return data
        if data.is_as_saved:
            raise InputError(
                f"is for images, but the samples are read as {data.reading}. Remove it, or set "
                "data.read_as.",
                "data.normalize",
            )
        return replace(data, normalized=self.normalize)

    def holdout_count(self, samples: int) -> int:
        if self.holdout is None:
            return min(100, samples // 20)
        if self.holdout == "large":
            return min(max(samples // 5, 200), 2000, samples // 3)
        count = round(share_of(self.holdout, samples)) if self.holdout < 1 else int(self.holdout)
        if count >= samples:
            raise InputError(
                f"{count} of {samples} samples leaves none to train on.", "data.holdout"
            )
        return count


class UserFiles(DataSource):
    path: Path
    test_fraction: float = Field(0.2, gt=0, lt=1)
    """The share to test on, where the data has no test set of its own."""


class ArraysWithClients(UserFiles):
    """A data source of files that may also name each sample's client and group."""

    loads_by_parts: ClassVar[bool] = keeping("load")
    """A subclass with its own `load` returns bare arrays, which name no clients."""

    @abstractmethod
    def parts(self) -> list[Subset]:
        """Reads the training set, and then any test set and validation set."""

    def unlabelled_parts(self) -> list[Subset]:
        """The same for a task that reads no labels, where the files need not hold any."""
        return [part._replace(y=np.zeros(len(part.x))) for part in self.parts()]

    def load(self, rng: np.random.Generator) -> Arrays:
        parts = self.parts()
        if any(part.groups is not None for part in parts):
            raise InputError(
                "would be ignored, since this class has its own `load`, which returns no groups. "
                "Override `parts` instead.",
                "group",
            )
        return _arrays_of(parts if len(parts) > 1 else self._divided(parts[0], None, rng)[0])

    def dataset(self, labels: LabelKind | None = "classes") -> Dataset:
        if not self.loads_by_parts:
            return super().dataset(labels)
        parts = self.unlabelled_parts() if labels == "none" else self.parts()
        labels = labels or kind_shown(check_numbers("y", parts[0].y))
        if len(parts) == 1:
            parts, ties = self._divided(parts[0], labels, stream(0, "data"))
            data = replace(self._as_dataset(_arrays_of(parts), labels), ties=ties)
            clients = parts[0].clients
        else:
            data = self._as_dataset(_arrays_of(parts), labels)
            data, is_kept = self._kept_apart(data, _groups_in([parts[0], *parts[2:], parts[1]]))
            if (clients := parts[0].clients) is not None:
                clients = clients[is_kept[: len(clients)]]
        if clients is None:
            return data
        return replace(data, clients=clients_from_names(clients, parts[1].clients))

    def _divided(
        self, whole: Subset, labels: LabelKind | None, rng: np.random.Generator
    ) -> tuple[list[Subset], np.ndarray | None]:
        """Splits data into a training and a test set, and says which training rows are tied."""
        classes = _strata(check_numbers("x", whole.x), check_numbers("y", whole.y), labels)
        clients = None if whole.clients is None else np.unique(whole.clients, False, True)[1]
        split = drawn_split(
            classes,
            self.test_fraction,
            rng,
            copies=copies_among([whole.x], classes.max() + 1, self.equal_rows),
            groups=_groups_in([whole]),
            clients=clients,
            untied=_share_of_each_class if clients is None else rows_to_test,
        )
        if not split.is_test.any():
            raise InputError(
                f"leaves none of the {len(classes):,} samples to test on, since hardly any label "
                f"repeats. Raise it. {FOR_AMOUNTS}",
                "test_fraction",
            )
        sides = (split.is_train, split.is_test)
        return [
            Subset._make(a if a is None else a[rows] for a in whole) for rows in sides
        ], split.ties


def _arrays_of(parts: list[Subset]) -> Arrays:
    return tuple(array for part in parts for array in (part.x, part.y))


def _groups_in(parts: list[Subset]) -> np.ndarray | None:
    """Numbers each row's group. A row with an empty name, or with none, gets NOBODY."""
    if all(part.groups is None for part in parts):
        return None
    names = np.concatenate([np.full(len(p.y), "") if p.groups is None else p.groups for p in parts])
    codes = np.unique(np.strings.lower(names), return_inverse=True)[1]
    return np.where(names == "", NOBODY, codes)


def holdout_asked(source: DataSource, dataset: Dataset) -> int:
    supplied, wanted = dataset.validation, source.holdout
    if not supplied:
        return source.holdout_count(len(dataset.y_train))
    if wanted in (None, "large", supplied):
        return supplied
    if float(wanted) > supplied:
        raise InputError(f"is {wanted:g}, but the validation set has {supplied}.", "data.holdout")
    return source.holdout_count(supplied)


def holdout_size(source: DataSource, dataset: Dataset) -> int:
    """The number of rows held out. Tied rows go together, so it may differ from `holdout`."""
    size = len(held_out(dataset, asked := holdout_asked(source, dataset)))
    if asked and not size and isinstance(source.holdout, float):
        raise InputError(
            "cannot be drawn: the clients and classes need every group of rows to train on. Set "
            "it to 0, or name smaller groups in data.group.",
            "data.holdout",
        )
    return size


def split_off_test(x: Any, y: Any, fraction: float, rng: np.random.Generator) -> Arrays:
    """For data that comes in one piece: a random `fraction` of each class becomes the test set."""
    is_test = _share_of_each_class(_strata(x, y, None), None, fraction, rng)
    return x[~is_test], y[~is_test], x[is_test], y[is_test]


def _share_of_each_class(
    classes: np.ndarray, _: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    order = np.lexsort((rng.random(len(classes)), classes))
    sizes = np.bincount(classes)
    place_in_class = np.arange(len(classes)) - (sizes.cumsum() - sizes)[classes[order]]
    is_test = np.zeros(len(classes), bool)
    is_test[order] = place_in_class < (sizes * fraction).astype(int)[classes[order]]
    return is_test


def _strata(x: Any, y: Any, labels: LabelKind | None) -> np.ndarray:
    if len(x) != len(y):
        raise InputError(f"there are {len(x)} samples but {len(y)} labels.")
    labels = labels or kind_shown(y)
    return strata_of(labels, y if labels == "classes" else as_kind(labels, "y", y))
