import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext
from flray.defenses.kernels import PAIRWISE, combine, gram, norms, one_blas_thread, shares


class GeometricMedian(Rule):
    """The point with the least sample-weighted sum of distances to the updates.

    Smoothed Weiszfeld from the weighted mean. Every iterate is a mix of the updates, so the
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

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        # Around a row of typical length, close updates do not cancel and huge ones stay apart.
        centre = updates[int(norms(updates).median(dim=0).indices)]
        products = gram(updates, centre).numpy()
        with one_blas_thread():
            mix, iterations = self._weiszfeld(products, shares(context.samples).numpy())
        context.log("iterations", iterations)
        weights = torch.from_numpy(mix)
        return Aggregate(combine(updates, weights), weights)

    def _weiszfeld(self, products: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, int]:
        mix = masses
        for iteration in range(1, self.max_iterations + 1):
            pulled = products @ mix
            distances = np.sqrt(np.maximum(mix @ pulled - 2 * pulled + products.diagonal(), 0))
            pull = masses / np.maximum(distances, self.smoothing)
            # A short move proves nothing: next to any update, every move is short.
            gradient, mix = pull.sum() * mix - pull, pull / pull.sum()
            if gradient @ products @ gradient <= self.tolerance**2:
                return mix, iteration
        return mix, self.max_iterations
