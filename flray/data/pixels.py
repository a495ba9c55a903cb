"""What a data set's images are like, so that a backdoor's trigger can be fitted to them."""

from typing import NamedTuple, Self

import numpy as np

MOST_VALUES = 1 << 21
LEAST_IMAGES = 32


class Pixels(NamedTuple):
    """The images' statistics, in the units of a model's input before any normalisation."""

    mean: np.ndarray
    """The mean at each channel, row and column."""
    spread: np.ndarray
    """The standard deviation at each of those."""
    low: np.ndarray
    """The darkest value of each channel, in the shape (channels, 1, 1)."""
    high: np.ndarray

    @classmethod
    def of(cls, images: np.ndarray) -> Self:
        """Estimates them from a sample of the images that is the same in every run."""
        count = max(MOST_VALUES // images[0].size, LEAST_IMAGES)
        rows = np.sort(np.random.default_rng(0).permutation(len(images))[:count])
        x = images[rows].astype(np.float32) / (255 if images.dtype == np.uint8 else 1)
        low, high = (extreme((0, 2, 3))[:, None, None] for extreme in (x.min, x.max))
        return cls(x.mean(axis=0, dtype=np.float64), x.std(axis=0, dtype=np.float64), low, high)
