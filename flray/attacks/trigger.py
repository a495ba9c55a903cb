"""Where a pixel trigger lies in a data set's images, and which values it takes there."""

from math import ceil
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from flray.data.pixels import Pixels

Patch = tuple[slice, slice]
"""Rows and columns of an image."""

Pattern = Literal["contrast", "white", "grey"]

FLAT = {"white": 1.0, "grey": 0.5}
# In standard deviations. Clean images that resemble a trigger teach the model to ignore it.
DISTINCT = 6.0


class TriggerPart(NamedTuple):
    """One rectangle of a trigger, with its pixels' values."""

    rows: slice
    columns: slice
    values: list[list[list[float]]]
    """By channel, row and column. A list, since attacks are compared with `==`."""

    @classmethod
    def of(cls, patch: Patch, pattern: Pattern, pixels: Pixels) -> Self:
        values = _pattern_values(pattern, pixels)[:, *patch].copy()
        if pattern == "contrast":  # a convolution could take a solid square for a thick stroke
            dots = values[:, 1:-1:2, 1:-1:2]
            dots[...] = np.where(dots == pixels.low, pixels.high, pixels.low)
        return cls(*patch, values.tolist())

    def change(self, pixels: Pixels) -> float:
        """By how much it moves a pixel (the root mean square), as a share of the range."""
        mean, spread = (each[:, self.rows, self.columns] for each in (pixels.mean, pixels.spread))
        squares = (np.array(self.values) - mean) ** 2 + spread**2
        return float(np.sqrt(squares.mean(axis=(1, 2))).max() / (pixels.high - pixels.low).max())


def stamp(images: Tensor, parts: list[TriggerPart]) -> Tensor:
    """Writes the trigger into the images, in place, and returns them."""
    for rows, columns, values in parts:
        pattern = torch.tensor(values, dtype=torch.float64)
        pattern = (255 * pattern).round() if images.dtype == torch.uint8 else pattern
        images[:, :, rows, columns] = pattern.to(images)
    return images


def usual_side(height: int, width: int, least: int = 4) -> int:
    """A fifth of the image's side, since a smaller trigger takes many rounds to learn."""
    side = min(height, width)
    return max(ceil(side / 5), min(least, ceil(side * least / 8), side))


def pixels_or_default(pixels: Pixels | None, sample: tuple[int, ...]) -> Pixels:
    """Images that are unknown, or all of one colour, count as black with a range from 0 to 1."""
    if pixels is not None and (pixels.high > pixels.low).any():
        return pixels
    mean = np.zeros(sample) if pixels is None else pixels.mean
    low = np.zeros((sample[0], 1, 1))
    return Pixels(mean, np.zeros(sample), low, low + 1)


def extent(parts: list[Patch]) -> tuple[int, int]:
    """The height and width of the box around these parts."""
    height, width = (
        max(span.stop for span in spans) - min(span.start for span in spans)
        for spans in zip(*parts, strict=True)
    )
    return height, width


def moved(parts: list[Patch], top: int, left: int) -> list[Patch]:
    """The parts, shifted so that the box around them has this top left corner."""
    down = top - min(rows.start for rows, _ in parts)
    across = left - min(columns.start for _, columns in parts)
    return [
        (
            slice(rows.start + down, rows.stop + down),
            slice(columns.start + across, columns.stop + across),
        )
        for rows, columns in parts
    ]


def middle(parts: list[Patch], height: int, width: int) -> tuple[int, int]:
    """The top left corner that centres the parts in the image."""
    tall, wide = extent(parts)
    return (height - tall) // 2, (width - wide) // 2


def best_place(parts: list[Patch], pattern: Pattern, pixels: Pixels) -> tuple[int, int]:
    """The top left corner where the images vary and the trigger changes them most.

    Only places where the trigger is unlike what clean images show are considered. Honest updates
    are zero at pixels that never vary, so a coordinate-wise rule stops any backdoor there, however
    weak the rule is.
    """
    parts, (height, width) = moved(parts, 0, 0), pixels.mean.shape[1:]
    squares = (_pattern_values(pattern, pixels) - pixels.mean) ** 2
    signal, distance, variance = (
        _sums_under(parts, (squares * weight).sum(axis=0))
        for weight in (pixels.spread, 1, pixels.spread**2)
    )
    if not (varies := signal > 1e-6 * signal.max()).any():
        return middle(parts, height, width)
    scores = varies * distance / np.sqrt(np.maximum(variance, np.finfo(float).tiny))
    is_distinct = scores >= min(DISTINCT, scores.max())
    top, left = np.unravel_index((signal * is_distinct).argmax(), signal.shape)
    return int(top), int(left)


def _pattern_values(pattern: Pattern, pixels: Pixels) -> np.ndarray:
    """The value that each pixel of the image would take under the trigger."""
    if pattern in FLAT:
        return np.full(pixels.mean.shape, FLAT[pattern])
    return np.where(pixels.mean < (pixels.low + pixels.high) / 2, pixels.high, pixels.low)


def _sums_under(parts: list[Patch], image: np.ndarray) -> np.ndarray:
    """The sum of the pixels under the trigger at each possible place, by a summed-area table."""
    table = np.pad(image.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    down, across = np.subtract(table.shape, extent(parts))
    total = np.zeros((down, across))
    for rows, columns in parts:
        band = table[rows.stop :][:down] - table[rows.start :][:down]
        total += band[:, columns.stop :][:, :across] - band[:, columns.start :][:, :across]
    return total
