"""Medians and trimmed means of each column of a matrix."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import Block, beside, join_blocks, uses_numpy, wide

WORTH_COMPILING = 1 << 19  # values
MOST_COMPILED_ROWS = 128  # compiling for more would take longer than it saves


class Mixes(NamedTuple):
    coefficients: np.ndarray
    """A row for each mix of the updates, in their type."""
    rows: np.ndarray
    """Which to take, as places among the updates and then the mixes."""


def trimmed_mean(updates: Tensor, cut: int, mixes: Mixes | None = None) -> Tensor:
    """Per coordinate, the mean of what is left without the `cut` largest and smallest.

    With `mixes` that is of the rows that they make, block by block, and for the CPU only.
    """
    count = len(mixes.rows if mixes else updates)
    is_compiled = (
        uses_numpy(updates)
        and updates.dtype == torch.float32
        and updates.stride(1) == 1
        and count * updates.shape[1] >= WORTH_COMPILING
        and count <= MOST_COMPILED_ROWS
    )
    if is_compiled:
        from flray.arithmetic import sorting_network

        network = sorting_network.trimmed_mean(count, cut)
    rows = mixes.rows if mixes else np.arange(count)

    def work(block: Block) -> Block:
        mixed = mixes.coefficients @ block if mixes else block[:0]
        if is_compiled and block.shape[1] >= sorting_network.WIDTH:
            addresses = np.concatenate([_addresses(block), _addresses(mixed)])
            return network(addresses[rows], block.shape[1])
        chosen = np.concatenate([block, mixed])[rows] if mixes else block
        return _middle_mean(_sorted_columns(chosen), cut)

    return join_blocks(updates, work)


def _addresses(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + rows.strides[0] * np.arange(len(rows))


def median(updates: Tensor) -> Tensor:
    """Per coordinate; of an even count, the mean of the middle two."""
    return trimmed_mean(updates, (len(updates) - 1) // 2)


def mean_around_median(updates: Tensor, rows: list[int], keep: int) -> Tensor:
    """Per coordinate of these rows, the mean of the `keep` values nearest to their median.

    Of two values equally near, the lower is taken.
    """
    spare = len(rows) - keep
    ranks = beside(torch.arange(len(rows)), updates)

    def nearest(block: Block) -> Block:
        ordered = wide(_sorted_columns(block[rows]))
        middle = _middle_mean(ordered, (len(rows) - 1) // 2)[:, None]
        # They are neighbours in the order: slide a window up while that brings it nearer.
        first = (middle - ordered[:, :spare] > ordered[:, keep:] - middle).sum(1)[:, None]
        return (ordered * ((first <= ranks) & (ranks < first + keep))).sum(1) / keep

    return join_blocks(updates, nearest)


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
