"""Reads arrays as people save them, and refuses what it would have to guess."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flray.data.dataset import Dataset, Reading
from flray.data.inputs import convert
from flray.errors import InputError

NAMES = ("x_train", "y_train", "x_test", "y_test")
VALIDATION = ("x_val", "y_val")
MAX_CLASSES = 2000


def as_dataset(
    arrays: Sequence[Any], reading: Reading | None, layout: str | None, scale: float | None
) -> Dataset:
    if not isinstance(arrays, Sequence) or len(arrays) not in (4, 6):
        raise InputError(f"load() must return {', '.join(NAMES)}, and perhaps x_val and y_val.")
    checked = list(map(check_numbers, NAMES + VALIDATION, arrays))
    parts = dict(
        zip(("train", "test", "val"), zip(checked[::2], checked[1::2], strict=True), strict=False)
    )
    sample = checked[0].shape[1:]
    for part, (x, y) in parts.items():
        if len(x) != len(y):
            raise InputError(f"x_{part} has {len(x)} samples but y_{part} has {len(y)} labels.")
        if _without_ones(x.shape[1:]) != _without_ones(sample):
            raise InputError(
                f"a sample has shape {sample} in x_train but {x.shape[1:]} in x_{part}."
            )
    raw, *rest = (x.reshape(-1, *sample) for x, _ in parts.values())
    read, *others = (convert(raw, each, reading, layout, scale) for each in rest)
    labels, names = _classes({part: _labels(f"y_{part}", y) for part, (_, y) in parts.items()})
    x_train, y_train, validation = read.train, labels["train"], len(labels.get("val", ()))
    if others:
        if others[0].test.dtype != x_train.dtype:
            raise InputError(
                "the pixels of x_train and x_val have different ranges. Save them alike."
            )
        x_train = np.concatenate([x_train, others[0].test])
        y_train = np.concatenate([y_train, labels["val"]])
    how = (read.reading, read.scaling, read.shift, sample)
    return Dataset(x_train, y_train, read.test, labels["test"], names, validation, *how)


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def check_numbers(name: str, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in ("biufUS" if name.startswith("y") else "biuf"):
        raise InputError(f"{name} holds {array.dtype} values. Save it as an array of numbers.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} is empty.")
    if array.dtype.kind == "f":
        usable = np.isfinite(array).reshape(len(array), -1).all(axis=1)
        if not usable.all():
            raise InputError(
                f"{name} holds NaN or infinity, first in row {usable.argmin()}. "
                "Remove or fill those rows."
            )
    return array


def _labels(name: str, y: np.ndarray) -> np.ndarray:
    if y.size == len(y):
        y = y.reshape(-1)
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    else:
        raise InputError(f"{name} has shape {y.shape}. Give one label a sample, or one-hot rows.")
    if y.dtype.kind in "US":
        y = np.strings.strip(np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else y)
        if not np.strings.isdecimal(y).all():
            return y
    elif y.dtype.kind == "f" and (y % 1).any():
        raise InputError(f"{name} holds fractions. flray classifies: labels must name classes.")
    return y.astype(np.int64)


def _classes(parts: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Numbers the labels in sorted order, and returns the classes' names too."""
    values = np.unique(parts["train"])
    if not 2 <= len(values) <= MAX_CLASSES:
        raise InputError(f"y_train has {len(values)} classes; flray takes 2 to {MAX_CLASSES}.")
    for part, labels in parts.items():
        if labels.dtype.kind != values.dtype.kind:
            raise InputError(f"one of y_train and y_{part} holds names and the other numbers.")
        if unseen := np.setdiff1d(labels, values)[:5].tolist():
            raise InputError(
                f"y_{part} holds labels that y_train lacks: {unseen}. Count both from the same "
                "number, or remove those samples."
            )
    indices = {part: values.searchsorted(labels) for part, labels in parts.items()}
    return indices, tuple(map(str, values.tolist()))
