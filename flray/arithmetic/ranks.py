"""Medians and trimmed means of each column of a matrix."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import Block, beside, join_blocks, uses_numpy, wide
from flray.arithmetic.stripes import Matrix, join_stripes

WORTH_COMPILING = 1 << 19  # values
MOST_COMPILED_ROWS = 128  # compiling for more would take longer than it saves
MOST_COMPILED_PRODUCTS = 400  # of a mixing; beyond that BLAS is as fast


def trimmed_mean(updates: Matrix, cut: int, mixing: np.ndarray | None = None) -> Tensor:
    """Per coordinate, the mean of what is left without the `cut` largest and smallest.

    With a float32 `mixing` that is of `mixing @ updates`, which is never formed whole. For the CPU.
    """
    count = len(updates if mixing is None else mixing)
    is_large = count * updates.shape[1] >= WORTH_COMPILING and count <= MOST_COMPILED_ROWS
    is_compiled = is_large and uses_numpy(updates) and updates.dtype == torch.float32
    kernel = _by_network if is_compiled else _by_blocks
    return join_stripes(updates, partial(kernel, cut=cut, mixing=mixing))


def _by_blocks(stripe: Tensor, cut: int, mixing: np.ndarray | None) -> Tensor:
    return join_blocks(stripe, partial(_by_sorting, cut=cut, mixing=mixing))


def _by_network(stripe: Tensor, cut: int, mixing: np.ndarray | None) -> Tensor:
    from flray.arithmetic import sorting_network

    updates = stripe if stripe.stride(1) == 1 else stripe.contiguous()
    count = len(updates if mixing is None else mixing)
    if mixing is not None and mixing.size <= MOST_COMPILED_PRODUCTS:
        network = sorting_network.trimmed_mean(count, cut, len(updates))
        stored, mixing = updates.detach().numpy(), np.ascontiguousarray(mixing)
        return torch.from_numpy(network(_addresses(stored), stored.shape[1], mixing))
    network, rows = sorting_network.trimmed_mean(count, cut, 0), np.arange(count)
    mixes = np.empty((0, len(updates)), np.float32)
    if mixing is not None:  # a row that is a plain copy is read where it lies
        is_copy = (np.count_nonzero(mixing, axis=1) == 1) & (mixing.max(axis=1) == 1)
        mixes, places = np.unique(mixing[~is_copy], axis=0, return_inverse=True)
        rows = mixing.argmax(axis=1)
        rows[~is_copy] = len(updates) + places

    def work(block: np.ndarray) -> np.ndarray:
        if block.shape[1] < sorting_network.WIDTH:
            return _by_sorting(block, cut, mixing)
        mixed = mixes @ block
        addresses = np.concatenate([_addresses(block), _addresses(mixed)])
        return network(addresses[rows], block.shape[1], mixes[:0])

    return join_blocks(updates, work, streams=len(mixes) <= 1)


def _by_sorting(block: Block, cut: int, mixing: np.ndarray | None) -> Block:
    return _middle_mean(_sorted_columns(block if mixing is None else mixing @ block), cut)


def _addresses(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + rows.strides[0] * np.arange(len(rows))


def median(updates: Tensor) -> Tensor:
    """Per coordinate; of an even count, the mean of the middle two."""
    return trimmed_mean(updates, (len(updates) - 1) // 2)


def mean_around_median(updates: Matrix, rows: list[int], keep: int) -> Tensor:
    """Per coordinate of these rows, the mean of the `keep` values nearest to their median.

    Of two values equally near, the lower is taken.
    """
    return join_stripes(updates, partial(_around_median, rows=rows, keep=keep))


def _around_median(stripe: Tensor, rows: list[int], keep: int) -> Tensor:
    spare = len(rows) - keep
    ranks = beside(torch.arange(len(rows)), stripe)

    def nearest(block: Block) -> Block:
        ordered = wide(_sorted_columns(block[rows]))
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
        return wide(kept[:, 0]) / 2 + wide(kept[:, -1]) / 2
    return wide(kept) @ np.ones(kept.shape[1]) / kept.shape[1]  # faster than many short sums
