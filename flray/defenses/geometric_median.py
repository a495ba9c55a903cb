"""The geometric median, also known as robust federated aggregation (RFA)."""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from flray.arithmetic.kernels import PAIRWISE, shares
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.weiszfeld import weiszfeld
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext
from flray.defenses.counts import WeighsBySamples


class GeometricMedian(WeighsBySamples, MatrixRule):
    """The point with the least sum of distances to the updates.

        result = the z with the least sum of a_i |z - u_i|, where a_i is client i's weight
        b_i = a_i / max(smoothing, |z - u_i|);  z <- sum of b_i u_i / sum of b_i

    The second line is the smoothed Weiszfeld iteration. Each z is a weighted mean of the updates,
    so the iteration runs on its n weights and the Gram matrix, and can afford to converge.
    """

    name = "geometric_median"
    source = "Pillutla et al. 2022"
    revision = 2

    smoothing: PositiveFloat = 1e-6
    """The least distance that an update is divided by. Among long updates it grows to a millionth
    of their length, below which rounding decides."""
    tolerance: PositiveFloat = 1e-7
    """Stop where the gradient of the mean distance, which is at most 1 long, is this short."""
    max_iterations: PositiveInt = 10_000
    """Stop after this many in any case; the metric `iterations` shows when that happens."""
    start: Literal["mean", "zero"] = "mean"
    """Where the iteration begins. That matters only if it is cut short, as other codes cut it."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        lengths, a = updates.norms(), shares(self.client_weights(context)).numpy()
        # Centred on an update of typical norm, close updates do not cancel, nor huge ones swamp.
        gram = updates.gram_around(_weighted_middle(lengths.numpy(), a)).numpy()
        mix, done = a, 0
        if self.start == "zero":  # zero is no weighted mean, so its iteration is taken here
            b = a / np.maximum(lengths.numpy(), self.smoothing)
            mix, done = b / b.sum(), 1
        limits = self.smoothing, self.tolerance, self.max_iterations - done
        mix, iterations = weiszfeld(gram, a, mix, *limits)
        context.log("iterations", done + iterations)
        weights = torch.from_numpy(mix)
        return LazyAggregate(updates.mixed(weights), weights)


def _weighted_middle(values: np.ndarray, weights: np.ndarray) -> int:
    """The place of the weighted median, or of the lower one where two halves weigh the same."""
    order = values.argsort(kind="stable")
    below = weights[order].cumsum()
    return int(order[below.searchsorted(below[-1] * (0.5 - 1e-12))])
