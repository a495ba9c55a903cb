"""The covariance-agnostic filter (CAF), a spectral filter that needs no bound on the variance."""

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

# A factor below this would be zero without rounding: its update is tied with the farthest.
TIED = 1e-9


class CovarianceAgnosticFilter(MatrixRule):
    """Weights updates down along the direction of most variance, again and again; n > 2f.

        w_i = 1 at first; while the sum of w_i is above n - 2f:
            m = the weighted mean, and v = the top eigenvector of the weighted covariance
            w_i <- w_i (1 - t_i / max t), where t_i = <u_i - m, v>^2
        result = the m whose covariance had the least top eigenvalue

    The eigenvector is exact here, and max t is over the updates that still have a weight.
    """

    name = "caf"
    source = "Allouah, Guerraoui and Stephan 2025"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 2 * self.f + 1

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        distances, weights = updates.squared_distances().numpy(), np.ones(len(updates))
        best, least = weights, inf
        while weights.sum() > len(updates) - 2 * self.f:
            left = np.flatnonzero(weights)
            with one_blas_thread():
                variance, squares = _top_component(distances[np.ix_(left, left)], weights[left])
            if variance < least:
                best, least = weights, variance
            if not squares.any():
                break
            factors = 1 - squares / squares.max()
            weights = weights.copy()
            weights[left] *= np.where(factors > TIED, factors, 0)
        return LazyAggregate(updates.mean(torch.from_numpy(best)), torch.from_numpy(best))


def _top_component(distances: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted covariance's top eigenvalue, and each t_i up to a common factor.

    Both follow from the squared distances, as in kernel PCA, so no d-by-d matrix is needed.
    """
    shares, unit = weights / weights.sum(), distances.max() or 1.0
    distances = distances / unit
    to_mean = distances @ shares - shares @ distances @ shares / 2
    products = (to_mean[:, None] + to_mean - distances) / 2  # the centred updates' Gram matrix
    roots = np.sqrt(shares)
    values, vectors = np.linalg.eigh(roots[:, None] * products * roots)
    return values[-1] * unit, (products @ (roots * vectors[:, -1])) ** 2
