"""Medians and trimmed means of each column of a matrix."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import Block, as_block, as_float64, join_blocks, uses_numpy
from flray.arithmetic.stripes import Kernel, Matrix, join_stripes

WORTH_COMPILING = 1 << 17  # values
WORTH_COMPILING_IF_OFTEN = 1 << 13
MOST_COMPILED_ROWS = 128  # compiling for more would take longer than it saves


def trimmed_mean(
    updates: Matrix, cut: int, mixing: np.ndarray | None = None, often: bool = False
) -> Tensor:
    """The mean of each column without its `cut` largest and `cut` smallest values.

    Given a float32 `mixing`, it is that of `mixing @ updates`, which is computed a block at a time.
    That works on the CPU only. `often` says that a round has many such matrices.
    """
    by_sorting = partial(_by_sorting, cut=cut, mixing=mixing)
    kernel: Kernel = partial(join_blocks, work=by_sorting)
    if _is_worth_compiling(updates, len(updates if mixing is None else mixing), often):
        from flray.arithmetic import sorting_network  # llvmlite is slow to import

        kernel = partial(sorting_network.trimmed_mean, cut=cut, mixing=mixing, general=by_sorting)
    return join_stripes(updates, kernel)


def _by_sorting(block: Block, cut: int, mixing: np.ndarray | None) -> Block:
    return _middle_mean(_sorted_columns(block if mixing is None else mixing @ block), cut)


def _is_worth_compiling(updates: Matrix, count: int, often: bool = False) -> bool:
    least = WORTH_COMPILING_IF_OFTEN if often else WORTH_COMPILING
    is_large = count * updates.shape[1] >= least and count <= MOST_COMPILED_ROWS
    return is_large and uses_numpy(updates) and updates.dtype == torch.float32


def median(updates: Tensor) -> Tensor:
    """The median of each column. Of an even count, it is the mean of the middle two."""
    return trimmed_mean(updates, (len(updates) - 1) // 2)


def mean_around_median(updates: Matrix, rows: list[int], keep: int) -> Tensor:
    """In each column of these rows, the mean of the `keep` values nearest to their median.

    Of two values equally near, the lower is taken.
    """
    return join_stripes(updates, partial(_around_median, rows=rows, keep=keep))


def _around_median(stripe: Tensor, rows: list[int], keep: int) -> Tensor:
    spare = len(rows) - keep
    ranks = as_block(torch.arange(len(rows)), stripe)

    def nearest(block: Block) -> Block:
        ordered = as_float64(_sorted_columns(block[rows]))
        middle = _middle_mean(ordered, (len(rows) - 1) // 2)[:, None]
        # They are neighbours in the order: slide a window up while that brings it nearer.
        first = (middle - ordered[:, :spare] > ordered[:, keep:] - middle).sum(1)[:, None]
        return (ordered * ((first <= ranks) & (ranks < first + keep))).sum(1) / keep

    return join_blocks(stripe, nearest)


def _sorted_columns(block: Block) -> Block:
    """Each column in ascending order, as a row."""
    if isinstance(block, Tensor):
        return block.T.sort(dim=1).values
    columns = block.T.copy()
    columns.sort()  # NumPy's vectorised sort is several times faster than torch's
    return columns


def _middle_mean(ordered: Block, cut: int) -> Block:
    kept = ordered[:, cut : ordered.shape[1] - cut]
    if isinstance(kept, Tensor):
        return kept.double().mean(dim=1)
    if kept.shape[1] <= 2:
        return as_float64(kept[:, 0]) / 2 + as_float64(kept[:, -1]) / 2
    return as_float64(kept) @ np.ones(kept.shape[1]) / kept.shape[1]  # faster than many short sums
