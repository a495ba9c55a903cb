"""A table's target column as classes, and whether any labels are amounts instead."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from flray.data.arrays import MAX_CLASSES
from flray.data.cells import Words, category_of, number_in
from flray.data.names import words_of_name
from flray.errors import InputError

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]\d+)?")
STRAY_SHARE = 0.01
MOST_GRADES = 10
THIN = 5  # rows; hardly any class of a real data set has fewer
AMOUNT_NAME = re.compile(
    "age|amount|cost|count|days|duration|height|hours|income|minutes|percent|points|price|quantity|"
    "revenue|salary|sales|score|temperature|total|wage|weight|years?"
)


def label_of(cell: str, decimal: str) -> str:
    """`1.0` is the class 1."""
    number = number_in(cell, decimal) if NUMBER.fullmatch(cell) else np.nan
    return str(int(number)) if abs(number) < 2**53 and number.is_integer() else cell


def classes_of(column: Words, target: str) -> Words:
    """In sorted order, as numbers if all are, and each in its commonest spelling."""
    if fraction := next(filter(re.compile(r"-?\d*[.,]\d+").fullmatch, column.names), None):
        raise InputError(
            f"'{target}' holds fractions, such as {fraction}. flray classifies: labels must name "
            "classes.",
            "target",
        )
    commonest: dict[str, str] = {}
    for at in np.argsort(-np.bincount(column.codes), kind="stable").tolist():
        commonest.setdefault(category_of(column.names[at]), column.names[at])
    if not 2 <= len(commonest) <= MAX_CLASSES:
        raise InputError(
            f"'{target}' has {len(commonest):,} classes; flray takes 2 to {MAX_CLASSES}.", "target"
        )
    words = [name for name in commonest if not re.fullmatch(r"-?\d+", name)]
    order = sorted(commonest) if words else sorted(commonest, key=int)
    places = {name: place for place, name in enumerate(order)}
    codes = np.array([places[category_of(name)] for name in column.names])[column.codes]
    sizes = np.bincount(codes)
    strays = sum(sizes[places[word]] for word in words)
    if words and len(words) < len(order) and strays <= max(1, STRAY_SHARE * len(codes)):
        raise InputError(
            f"'{target}' holds numbers, but also '{commonest[words[0]][:40]}'. Correct it, or list "
            "it in data.missing to leave its rows out.",
            "target",
        )
    if sizes.min() == 1:
        log.warning(
            "The class '%s' has a single row. Is it misspelt?", commonest[order[sizes.argmin()]]
        )
    return Words(codes, [commonest[name] for name in order])


def sign_of_amounts(names: Sequence[str], counts: np.ndarray, target: str = "") -> str | None:
    """Why labels look like amounts, such as prices or ages, or None if they look like classes.

    `counts` has the number of rows of each of `names`, and `target` is the column's name, if any.
    """
    numbers = np.fmax(*([number_in(name, mark) for name in names] for mark in ".,"))
    is_number = np.isfinite(numbers)
    if counts[is_number].sum() < 0.9 * counts.sum():
        return None
    if (is_fraction := is_number & (np.nan_to_num(numbers) % 1 != 0)).any():
        return f"fractions, such as {names[is_fraction.argmax()]}"
    values, places = np.unique(numbers[is_number], return_inverse=True)
    if len(values) <= MOST_GRADES:
        return None
    is_named = any(map(AMOUNT_NAME.fullmatch, words_of_name(target)[-1:]))
    if is_named or not _are_codes(values, np.bincount(places, counts[is_number])):
        return f"{len(values):,} different numbers, from {values[0]:.15g} to {values[-1]:.15g}"
    return None


def _are_codes(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether sorted whole numbers only name classes, to judge by how often each occurs."""
    if counts.min() > 1 and counts.max() <= 1.1 * counts.min() + (counts.min() >= THIN):
        return True  # only a set that was made of classes is so even
    fullness, is_thin = len(values) / (np.ptp(values) + 1), counts < THIN
    if values[0] in (-1, 0, 1) and fullness > 0.75:
        return is_thin.mean() < 0.5 and not _is_a_curve(counts)
    steps = np.diff(values)
    is_scattered = fullness < 0.5 and (steps % steps.min()).any() | (steps.min() == 1)
    return bool(is_scattered and is_thin.mean() < 0.1 and not _is_a_curve(counts))


def _is_a_curve(counts: np.ndarray) -> bool:
    """Neighbouring amounts are about as frequent as each other, and neighbouring codes are not."""
    roots = 2 * np.sqrt(counts)  # chance gives each a variance of 1
    spread, roughness = roots.var(), np.mean(np.diff(roots, 2) ** 2) / 6
    return bool(spread > 2.5 and spread > roughness * (2 if roughness < 2 else 6))
