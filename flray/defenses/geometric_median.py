"""The geometric median, also known as robust federated aggregation (RFA)."""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from flray.arithmetic.blocks import one_blas_thread
from flray.arithmetic.kernels import PAIRWISE, shares
from flray.arithmetic.matrix import UpdateMatrix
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

    smoothing: PositiveFloat = 1e-6
    """The least distance that an update is divided by."""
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
        gram = updates.gram_around(int(lengths.median(dim=0).indices)).numpy()
        mix, done = a, 0
        if self.start == "zero":  # zero is no weighted mean, so its iteration is taken here
            b = a / np.maximum(lengths.numpy(), self.smoothing)
            mix, done = b / b.sum(), 1
        with one_blas_thread():
            mix, iterations = self._weiszfeld(gram, a, mix, done)
        context.log("iterations", iterations)
        weights = torch.from_numpy(mix)
        return LazyAggregate(updates.mixed(weights), weights)

    def _weiszfeld(
        self, gram: np.ndarray, a: np.ndarray, mix: np.ndarray, done: int
    ) -> tuple[np.ndarray, int]:
        """Iterates on z = `mix @ updates`. Returns the last mix and the number of iterations."""
        for iteration in range(done + 1, self.max_iterations + 1):
            b = a / np.maximum(_distances_to(mix, gram), self.smoothing)
            total = np.add.reduce(b)
            # The test is on the gradient, since z moves very little whenever it is near an update.
            gradient, mix = total * mix - b, b / total
            if gradient.dot(gram).dot(gradient) <= self.tolerance**2:
                return mix, iteration
        return mix, self.max_iterations


def _distances_to(mix: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """|z - u_i| for each update, where z = `mix @ updates`."""
    products = gram.dot(mix)
    return np.sqrt(np.maximum(mix.dot(products) - 2.0 * products + gram.diagonal(), 0.0))
