"""Decides whether saved inputs are images, a table, ids or plain values, and converts them."""

from typing import NamedTuple

import numpy as np

from flray.data.dataset import Reading, Shift
from flray.errors import InputError

MAX_CHANNELS = 4
LOST_TO_FLOAT32 = 0.01  # of a column's spread: more rounding than this merges values that differ
FLOAT32_RANGE = (1e-30, 1e30)


class NotPixels(InputError):
    """The samples have two axes, but their values do not look like pixels."""


class Converted(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    reading: Reading
    scaling: str
    shift: Shift | None = None


def convert(
    train: np.ndarray,
    test: np.ndarray,
    reading: Reading | None,
    layout: str | None,
    scale: float | None,
) -> Converted:
    if train.ndim == 1:
        train, test = train[:, None], test[:, None]
    usual: dict[int, Reading] = {2: "table", 3: "images", 4: "images"}
    reading = reading or usual.get(train.ndim, "values")
    if reading == "images":
        return _images(train, test, layout, scale)
    if reading == "ids":
        if any(x.dtype.kind == "f" and (x % 1).any() for x in (train, test)):
            raise InputError("is `ids`, but the inputs hold fractions. Use `values`.", "read_as")
        whole = (np.ascontiguousarray(x, np.int64) for x in (train, test))
        return Converted(next(whole), next(whole), reading, "unchanged")
    if reading == "table":
        train, test = train.reshape(len(train), -1), test.reshape(len(test), -1)
    elif train.ndim == 2 and (spoilt := _spoilt_ids(train)):
        raise InputError(
            f"column {spoilt[0]} holds whole numbers that float32 cannot hold. Number them from 0, "
            "or read the data as `ids` or as a `table`.",
            "read_as",
        )
    shift = shift_for_float32(train)
    scaling = "standardised" if reading == "table" else "unchanged"
    if shift:
        train, test = ((x - shift.offset) / shift.divisor for x in (train, test))
        count = np.count_nonzero((shift.offset != 0) | (shift.divisor != 1))
        scaling += f", {count} standardised in float64 first"
    return Converted(
        _narrowed("x_train", train), _narrowed("x_test", test), reading, scaling, shift
    )


def _spoilt_ids(x: np.ndarray) -> list[int]:
    with np.errstate(over="ignore"):
        is_changed = (x.astype(np.float32) != x).any(axis=0)
    return [
        column for column in np.flatnonzero(is_changed).tolist() if not (x[:, column] % 1).any()
    ]


def shift_for_float32(x: np.ndarray) -> Shift | None:
    """Standardises the columns that float32 cannot hold, such as timestamps, and no others."""
    if x.itemsize <= (4 if x.dtype.kind == "f" else 2):
        return None
    largest = np.maximum(np.abs(x.max(axis=0), dtype=float), np.abs(x.min(axis=0), dtype=float))
    unit = np.where(largest > 0, largest, 1.0)  # so that no square overflows
    scaled = x / unit
    mean, spread = scaled.mean(axis=0), scaled.std(axis=0)
    with np.errstate(over="ignore"):
        is_exact = (x.astype(np.float32) == x).all(axis=0)
    merges = ~is_exact & (np.finfo(np.float32).eps > LOST_TO_FLOAT32 * spread) & (spread > 1e-14)
    lossy = merges | (unit < FLOAT32_RANGE[0]) | (unit > FLOAT32_RANGE[1])
    if not lossy.any():
        return None
    divisor = unit * np.where(spread > 1e-14, spread, 1.0)
    return Shift(np.where(lossy, mean * unit, 0.0), np.where(lossy, divisor, 1.0))


def _narrowed(name: str, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f" and max(x.max(), -x.min()) > np.finfo(np.float32).max:
        raise InputError(f"{name} holds values beyond float32. Scale them down.")
    return np.ascontiguousarray(x, np.float32)


def _images(
    train: np.ndarray, test: np.ndarray, layout: str | None, scale: float | None
) -> Converted:
    if train.ndim not in (3, 4):
        raise InputError(f"is `images`, but x_train has {train.ndim} axes, not 3 or 4.", "read_as")
    if train.ndim == 3:
        parts = [x[:, None] for x in (train, test)]
    elif (layout or _layout(train.shape)) == "nhwc":
        parts = [x.transpose(0, 3, 1, 2) for x in (train, test)]
    else:
        parts = [train, test]
    if scale is not None:
        scaled = [_narrowed("the data", x) / np.float32(scale) for x in parts]
        return Converted(scaled[0], scaled[1], "images", f"divided by {scale:g}")
    refusal = NotPixels if train.ndim == 3 else InputError
    train, test = _pixels("x_train", parts[0], refusal), _pixels("x_test", parts[1], refusal)
    scaling = "divided by 255" if train.dtype == np.uint8 else "unchanged"
    return Converted(train, test, "images", scaling)


def _pixels(name: str, x: np.ndarray, refusal: type[InputError]) -> np.ndarray:
    """Converts whole numbers up to 255 to bytes, and keeps floats that look scaled."""
    low, high = x.min(), x.max()
    if low >= 0 and 1 < high <= 255 and (x.dtype.kind != "f" or not (x % 1).any()):
        return np.ascontiguousarray(x, np.uint8)
    standardised = x.dtype.kind == "f" and low < 0 and max(-low, high) < 20
    if standardised or (low >= 0 and high < 1.5):
        return np.ascontiguousarray(x, np.float32)
    raise refusal(
        f"the pixels of {name} run from {low:g} to {high:g}, neither 0 to 1 nor whole numbers up "
        "to 255. Set data.scale to the number to divide them by (1 keeps them) or, if they are no "
        "images, data.read_as to `values`."
    )


def _layout(shape: tuple[int, ...]) -> str:
    first, last = shape[1] <= MAX_CHANNELS, shape[3] <= MAX_CHANNELS
    if first == last:
        raise InputError(
            f"x_train has shape {shape}, so its channels may come first or last. "
            "Set data.layout to nchw or nhwc."
        )
    return "nchw" if first else "nhwc"
