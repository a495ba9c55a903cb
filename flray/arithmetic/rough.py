"""Bounds on the distances between many long rows, from float32 products: twice as fast."""

from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import sum_blocks, uses_numpy
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.stripes import Matrix, some_columns, sum_stripes

LEAST_ROWS = 32  # fewer are limited by the memory, and not by the products
LEAST_VALUES = 1 << 22
SAMPLED_COLUMNS = 256
# Of the two squared lengths. BLAS adds some hundred products in a run, and each addition may lose
# 6e-8; the blocks are then added in float64. Random rows lose a hundredth of this.
ERROR = 3e-5
UNDERFLOW = 1e-37  # for each product


def suits_rough_distances(rows: UpdateMatrix) -> bool:
    if not rows.is_stored:
        return False
    matrix = rows.stored()
    is_large = len(matrix) >= LEAST_ROWS and prod(matrix.shape) >= LEAST_VALUES
    return is_large and matrix.dtype == torch.float32 and uses_numpy(matrix)


def distance_bounds(updates: Matrix) -> tuple[Tensor, Tensor]:
    """Below and above each pair's squared distance. Where a product overflows, not finite."""
    sample = some_columns(updates, SAMPLED_COLUMNS).double()
    offsets = (sample - sample.median(dim=0).values).square().sum(dim=1)
    central = int(offsets.argmin())
    # UpdateMatrix that lie close together for their length would cancel, so they are centred first.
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
