from math import inf

import numpy as np
import torch
from pydantic import NonNegativeInt

from flray.arithmetic.blocks import one_blas_thread
from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext

# A weight that a step leaves this share of was tied with the farthest, but for rounding.
TIED = 1e-9


class CovarianceAgnosticFilter(MatrixRule):
    """Weights updates down along the direction of most variance, again and again; n > 2f.

    All weights start at 1. A step multiplies each by 1 - t / max t, t being the update's squared
    distance from the weighted mean along that direction, until the weights add up to n - 2f or
    less. The result is the mean, of those before the steps, that had the least variance along its
    direction. The direction is exact here, and max t is over the updates that still have a weight.
    """

    name = "caf"
    source = "Allouah, Guerraoui and Stephan 2025"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 2 * self.f + 1

    def on_matrix(self, rows: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        distances, weights = rows.squared_distances().numpy(), np.ones(len(rows))
        best, least = weights, inf
        while weights.sum() > len(rows) - 2 * self.f:
            left = np.flatnonzero(weights)
            with one_blas_thread():
                variance, squares = _widest(distances[np.ix_(left, left)], weights[left])
            if variance < least:
                best, least = weights, variance
            if not squares.any():
                break
            factors = 1 - squares / squares.max()
            weights = weights.copy()
            weights[left] *= np.where(factors > TIED, factors, 0)
        return LazyAggregate(rows.mean(torch.from_numpy(best)), torch.from_numpy(best))


def _widest(distances: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted covariance's top eigenvalue, and the squared projections, at any scale."""
    shares, unit = weights / weights.sum(), distances.max() or 1.0
    distances = distances / unit
    to_mean = distances @ shares - shares @ distances @ shares / 2
    products = (to_mean[:, None] + to_mean - distances) / 2  # of the rows less their mean
    roots = np.sqrt(shares)
    values, vectors = np.linalg.eigh(roots[:, None] * products * roots)
    return values[-1] * unit, (products @ (roots * vectors[:, -1])) ** 2
