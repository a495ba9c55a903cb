"""Divide and conquer (DnC), a spectral filter on random subsets of the coordinates."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from flray.arithmetic.blocks import one_blas_thread
from flray.arithmetic.kernels import PAIRWISE, gram, random_columns, weighted_mean
from flray.component import Need, Sizes, share_of
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext


class DivideAndConquer(Rule):
    """Drops the updates farthest out along the top singular vector of a sample of coordinates.

        score_i = <u_i - mean, v>^2, where v is the centred updates' top singular vector
        result = mean of the updates that are never among the floor(filtering x f) highest scores

    Each iteration computes the scores on a new sample of the coordinates. It looks along one
    direction only, so attackers who spread over several can slip through.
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

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        kept = torch.ones(len(updates), dtype=torch.bool)
        for _ in range(self.iterations):
            sample = random_columns(updates, self.coordinates, context.rng)
            mean = sample.mean(axis=0, dtype=np.float64)
            products = gram(torch.from_numpy(sample), torch.from_numpy(mean)).numpy()
            with one_blas_thread():
                # The projections are proportional to the Gram matrix's top eigenvector.
                scores = np.linalg.eigh(products).eigenvectors[:, -1] ** 2
            kept[scores.argsort(kind="stable")[len(updates) - self.dropped :]] = False
        return Aggregate(weighted_mean(updates, kept), kept)
