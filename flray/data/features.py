"""Encodes a table's columns as a model's inputs, fitted on the training rows alone."""

import logging
import re
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from flray.data.inputs import LOST_TO_FLOAT32, shift_for_float32
from flray.data.words import ABSENT, Words, category_of
from flray.errors import InputError
from flray.memory import check_fits_in_memory

log = logging.getLogger(__name__)

MOST_CATEGORIES = 1000
MOST_SPELLINGS = 20 * MOST_CATEGORIES
LEAST_ROWS_TO_SUSPECT = 20
SAFE_SPREAD = np.finfo(np.float32).eps / LOST_TO_FLOAT32
ROWS_AT_ONCE = 8192
ZEROS = re.compile(r"(?<=\d)[.,]0+$")  # pandas writes 1.0 for 1 in a column with gaps

Column = np.ndarray | Words


class Feature(NamedTuple):
    name: str
    recipe: dict[str, Any]
    """How the column was encoded, so that users of the saved model can do the same."""
    inputs: list[str]
    numbers: np.ndarray | None
    """Each row's first input, if the column has numbers."""
    marks: np.ndarray | None
    """Each row's input that is 1, among this feature's; or ABSENT."""


def feature_of(name: str, column: Column, is_train: np.ndarray) -> Feature | None:
    """Encodes one column. Returns None if it is the same in all training rows."""
    if isinstance(column, Words):
        return _categories(name, column, is_train)
    is_missing = np.isnan(column)
    known = column[is_train & ~is_missing]
    has_gaps = len(known) < np.count_nonzero(is_train)
    low, high = known.min(initial=np.inf), known.max(initial=-np.inf)
    if not len(known) or (low == high and not has_gaps):
        return None
    largest, least_spread = max(-low, high), (high - low) / sqrt(2 * len(known))
    is_safe = 1e-20 < largest < 1e20 and least_spread > SAFE_SPREAD * largest
    shift = None if is_safe else shift_for_float32(known[:, None])
    recipe: dict[str, Any] = {"fill": float(np.median(known, overwrite_input=True))}
    numbers = np.where(is_missing, recipe["fill"], column) if is_missing.any() else column
    if shift:
        recipe |= {"subtract": float(shift.offset[0]), "divide_by": float(shift.divisor[0])}
        numbers = (numbers - recipe["subtract"]) / recipe["divide_by"]
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32)
    if np.isinf(numbers).any():
        raise InputError(f"'{name}' holds a value beyond float32 in the test rows. Correct it.")
    if not has_gaps:
        return Feature(name, recipe, [name], numbers, None)
    marks = np.where(is_missing, np.int16(1), np.int16(ABSENT))
    return Feature(name, recipe, [name, f"{name} is missing"], numbers, marks)


def _categories(name: str, column: Words, is_train: np.ndarray) -> Feature | None:
    """Encodes a column one-hot. A category that the training rows lack sets no input."""
    seen = np.bincount(column.codes[is_train] + 1, minlength=len(column.names) + 1) > 0
    # Of a million values, a few thousand show that there are too many.
    tried = np.flatnonzero(seen[1:])[: MOST_SPELLINGS + 1].tolist()
    categories = {category_of(column.names[at]) for at in tried}
    if len(categories) > MOST_CATEGORIES or len(tried) > MOST_SPELLINGS:
        raise InputError(
            f"'{name}' has {len(column.names):,} distinct values, over the limit of "
            f"{MOST_CATEGORIES:,} categories. List it in data.drop, or name it as data.text or "
            "data.client."
        )
    places = {category: place for place, category in enumerate(sorted(categories))}
    by_value = {ZEROS.sub("", category): place for category, place in places.items()}
    spelt = map(category_of, column.names)
    marks = [places.get(each, by_value.get(ZEROS.sub("", each), ABSENT)) for each in spelt]
    marks.append(len(places) if seen[0] else ABSENT)
    inputs = [f"{name}={category}" for category in places] + [f"{name} is missing"] * int(seen[0])
    recipe = {"categories": list(places)}
    if len(inputs) < 2:
        return None
    marked = np.array(marks, np.int16)[column.codes]
    is_unseen = marked[~is_train & (column.codes != ABSENT)] == ABSENT
    if len(is_unseen) >= LEAST_ROWS_TO_SUSPECT and is_unseen.mean() > 0.5:
        log.warning("Most test values of '%s' are in no training row, and set no input.", name)
    return Feature(name, recipe, inputs, None, marked)


def matrix_of(features: list[Feature], rows: np.ndarray) -> np.ndarray:
    starts = np.cumsum([0, *(len(feature.inputs) for feature in features)]).tolist()
    check_fits_in_memory(4 * len(rows) * starts[-1], f"the table, with its {starts[-1]:,} inputs,")
    x = np.zeros((len(rows), starts[-1]), np.float32)
    for first in range(0, len(rows), ROWS_AT_ONCE):  # so that a block stays in the cache
        block, chosen = x[first : first + ROWS_AT_ONCE], rows[first : first + ROWS_AT_ONCE]
        for feature, start in zip(features, starts, strict=False):
            if feature.numbers is not None:
                block[:, start] = feature.numbers[chosen]
            if feature.marks is not None:
                marked = np.flatnonzero((marks := feature.marks[chosen]) >= 0)
                block[marked, marks[marked].astype(int) + start] = 1
    return x
