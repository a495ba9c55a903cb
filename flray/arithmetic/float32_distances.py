"""A fast path for Krum: its choice from float32 products, which take half the time of float64.

The products give a lower and an upper bound on each distance. Where the bounds settle the choice,
it is the one that float64 would make.
"""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import sum_blocks, uses_numpy
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.stripes import Matrix, are_equal, some_columns, sum_stripes

LEAST_ROWS = 32  # with fewer, the time goes to reading memory and not to the products
LEAST_VALUES = 1 << 22
SAMPLED_COLUMNS = 256
# The error of a squared distance, as a share of the sum of the two squared norms. BLAS adds a few
# hundred products in a run, and each addition may lose 6e-8; the blocks are then added in float64.
# Random rows lose a hundredth of this.
ERROR = 3e-5
UNDERFLOW = 1e-37  # the most that one product loses by underflow


def lowest_scored(
    updates: UpdateMatrix, scores: Callable[[Tensor], Tensor], count: int
) -> Tensor | None:
    """A mask of the `count` rows with the lowest scores; a tie goes to the earlier row.

    `scores` maps squared distances to scores, and must not fall when a distance grows. The result
    is None where this path is no faster, or where rounding could change the choice.
    """
    if not (updates.is_stored and _is_faster(matrix := updates.stored())):
        return None
    lower, upper = map(scores, distance_bounds(matrix))
    if not upper.isfinite().all():
        return None
    kept = upper.argsort(stable=True).argsort() < count
    if kept.all() or upper[kept].max() < lower[~kept].min():
        return kept
    # The bounds overlap. The choice is still certain if the rows in doubt are copies of one row.
    in_doubt = torch.where(kept, upper >= lower[~kept].min(), lower <= upper[kept].max())
    first, *others = in_doubt.nonzero().flatten().tolist()
    if not are_equal(matrix, [(first, other) for other in others]).all():
        return None
    return torch.where(in_doubt, in_doubt.cumsum(0) <= (kept & in_doubt).sum(), kept)


def _is_faster(matrix: Matrix) -> bool:
    is_large = len(matrix) >= LEAST_ROWS and prod(matrix.shape) >= LEAST_VALUES
    return is_large and matrix.dtype == torch.float32 and uses_numpy(matrix)


def distance_bounds(updates: Matrix) -> tuple[Tensor, Tensor]:
    """A lower and an upper bound on each pair's squared distance, not finite after an overflow."""
    sample = some_columns(updates, SAMPLED_COLUMNS).double()
    offsets = (sample - sample.median(dim=0).values).square().sum(dim=1)
    central = int(offsets.argmin())
    # Rows that are close together relative to their norms would cancel, so they are centred first.
    is_centred = bool(sample.square().sum(dim=1).median() > 2 * offsets.median())
    products = sum_stripes(updates, partial(_products, central=central if is_centred else None))
    squares = products.diagonal()[:, None] + products.diagonal()
    distances, error = squares - 2 * products, ERROR * squares + UNDERFLOW * updates.shape[1]
    lower, upper = (distances - error).clamp_(min=0), distances + error
    return lower.fill_diagonal_(0), upper.fill_diagonal_(0)


def _products(stripe: Tensor, central: int | None) -> Tensor:
    def product(block: np.ndarray, columns: slice) -> np.ndarray:
        rows = block if central is None else block - block[central]
        return (rows @ rows.T).astype(np.float64)

    return sum_blocks(stripe, product, streams=central is None)
