"""Divide and conquer (DnC), a spectral filter on random subsets of the coordinates."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from flray.arithmetic.blocks import one_blas_thread
from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes, share_of
from flray.defenses.base import LazyAggregate, RowRule
from flray.defenses.context import DefenseContext
from flray.defenses.draws import random_columns


class DivideAndConquer(RowRule):
    """Drops the updates farthest out along the top singular vector of a sample of coordinates.

        score_i = <u_i - mean, v>^2, where v is the centred updates' top singular vector
        result = mean of the updates that are never among the floor(filtering x f) highest scores

    Each iteration computes the scores on a new sample of the coordinates. It looks along one
    direction only, so attackers who spread over several can slip through. Of equal updates, the
    later is dropped first.
    """

    name = "dnc"
    source = "Shejwalkar and Houmansadr 2021"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""
    filtering: PositiveFloat = 1.0
    """The paper's c: each iteration drops c x f updates, rounded down."""
    coordinates: PositiveInt = 10_000
    """The paper's b: how many coordinates an iteration samples, or all of a smaller model."""
    iterations: PositiveInt = 1
    """How many samples to draw."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(
            PAIRWISE * sizes.pairs + min(sizes.matrix, 4 * self.coordinates * sizes.updates)
        )

    @property
    def dropped(self) -> int:
        return int(share_of(self.filtering, self.f))

    def minimum_updates(self) -> int:
        return max(2 * self.f, self.dropped) + 1

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        kept = np.ones(len(updates), bool)
        for _ in range(self.iterations):
            sample = updates.columns(random_columns(updates.width, self.coordinates, context))
            scores = _squared_projections(sample.gram_around(0).numpy())
            kept[scores.argsort(kind="stable")[len(updates) - self.dropped :]] = False
        return LazyAggregate(updates.mean(weights := torch.from_numpy(kept)), weights)


def _squared_projections(products: np.ndarray) -> np.ndarray:
    """<u_i - mean, v>^2 up to a common factor, from the Gram matrix around any point."""
    means = products.mean(axis=0)
    centred = products - (means[:, None] + means) + means.mean()
    with one_blas_thread():
        values, vectors = np.linalg.eigh(centred)
    # They are the top eigenvector's squares. Taken from the rows, equal updates' are equal.
    return ((centred * vectors[:, -1]).sum(axis=1) / (values[-1] or 1.0)) ** 2
