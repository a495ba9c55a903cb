"""A weighted sum of updates that comes out the same however it is split among workers."""

import numpy as np
import torch
from torch import Tensor

# Terms are rounded to whole multiples of 2^-40. With weights that add up to at most 1 and values
# below 2^12, every partial sum is an integer below 2^53: float64 adds those exactly, in any order.
UNITS = 2.0**40
LARGEST = 2.0**12


class ExactSum:
    def __init__(self, like: Tensor) -> None:
        self._total = torch.zeros_like(like, dtype=torch.float64)

    def add(self, update: Tensor, weight: float) -> None:
        """The update is used up, and none of its values may exceed LARGEST."""
        term = update.mul_(weight * UNITS).round_()
        if term.is_cuda:
            self._total += term
        else:  # NumPy widens the term piece by piece, where torch would make a whole copy
            total = self._total.numpy()
            total += term.numpy()

    def partial_sum(self) -> np.ndarray:
        return self._total.cpu().numpy()
