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

    Smoothed Weiszfeld from the mean. Every iterate is a mix of the updates, so the
    iteration runs on their n coefficients and a Gram matrix, and can afford to converge.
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

    def on_matrix(self, rows: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        lengths, masses = rows.norms(), shares(self.masses(context)).numpy()
        # Around a row of typical length, close updates do not cancel and huge ones stay apart.
        products = rows.gram_around(int(lengths.median(dim=0).indices)).numpy()
        mix, done = masses, 0
        if self.start == "zero":
            pull = masses / np.maximum(lengths.numpy(), self.smoothing)
            mix, done = pull / pull.sum(), 1
        with one_blas_thread():
            mix, iterations = self._weiszfeld(products, masses, mix, done)
        context.log("iterations", iterations)
        weights = torch.from_numpy(mix)
        return LazyAggregate(rows.mixed(weights), weights)

    def _weiszfeld(
        self, products: np.ndarray, masses: np.ndarray, mix: np.ndarray, done: int
    ) -> tuple[np.ndarray, int]:
        for iteration in range(done + 1, self.max_iterations + 1):
            pulled = products @ mix
            distances = np.sqrt(np.maximum(mix @ pulled - 2 * pulled + products.diagonal(), 0))
            pull = masses / np.maximum(distances, self.smoothing)
            # A short move proves nothing: next to any update, every move is short.
            gradient, mix = pull.sum() * mix - pull, pull / pull.sum()
            if gradient @ products @ gradient <= self.tolerance**2:
                return mix, iteration
        return mix, self.max_iterations
