"""What rules ask of the values of one row, which is an array on the CPU and a tensor on a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import Block, as_float64


def count(mask: Block) -> int:
    return int(mask.sum()) if isinstance(mask, Tensor) else int(np.count_nonzero(mask))


def length(values: Block) -> float:
    """It is summed in float64, and not by BLAS, whose threads would change its rounding."""
    wide = as_float64(values)
    wide *= wide
    return float(wide.sum()) ** 0.5


def smallest(parts: Sequence[Block], rank: int) -> Block:
    """Of all values in these parts, the one that has `rank` others before it in their order."""
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts)).kthvalue(rank + 1).values
    values = np.concatenate(parts)
    values.partition(rank)
    return values[rank]


def largest(values: Block, number: int) -> Block:
    """A mask of the `number` largest values. A tie goes as in `torch.topk`."""
    if not isinstance(values, Tensor):  # NumPy finds the least of them much sooner
        mask = values >= smallest([values], len(values) - number)
        return mask if count(mask) == number else largest(torch.from_numpy(values), number).numpy()
    places = values.topk(number, sorted=False).indices
    return torch.zeros_like(values, dtype=torch.bool).index_fill_(0, places, True)


def signs(values: Block) -> Block:
    """-1, 0 or 1 for each value, in one byte."""
    return as_bytes(values > 0) - as_bytes(values < 0)


def as_bytes(mask: Block) -> Block:
    return mask.to(torch.int8) if isinstance(mask, Tensor) else mask.view(np.int8)


def majority(all_signs: Sequence[Block]) -> Block:
    """In each column, the sign of the sum of these rows of signs."""
    if isinstance(first := all_signs[0], Tensor):
        return signs(sum(all_signs, start=torch.zeros_like(first, dtype=torch.int32)))
    total = np.zeros(len(first), np.min_scalar_type(-len(all_signs) - 1))
    for row in all_signs:
        total += row
    return signs(total)
