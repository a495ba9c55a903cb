"""Collects the updates that one call to a worker makes."""

import numpy as np
import torch
from torch import Tensor

from flray.defenses.context import Report
from flray.transports.exact_sum import LARGEST, ExactSum


class Outbox:
    """Keeps each update as a row or, where the round is summed, adds it to a sum if it can."""

    def __init__(self, clients: int, size: int, parameters: int, sum_over: int | None) -> None:
        self._parameters, self._sum_over = parameters, sum_over
        self._rows = np.empty((0 if sum_over else clients, size), np.float32)
        self._kept = 0
        self._sum: ExactSum | None = None

    def put(self, update: Tensor, report: Report, is_final: bool) -> int | None:
        """The update's row, or None if it went into the sum. An attacker's is not yet final."""
        if self._sum_over and is_final and _is_small(report.norm, update[self._parameters :]):
            self._sum = self._sum or ExactSum(update)
            self._sum.add(update, report.samples / self._sum_over)
            return None
        if self._kept == len(self._rows):
            more = np.empty((self._kept + 1, len(update)), np.float32)
            self._rows = np.concatenate([self._rows, more])
        torch.from_numpy(self._rows[self._kept]).copy_(update)
        self._kept += 1
        return self._kept - 1

    def rows(self) -> np.ndarray:
        return self._rows[: self._kept]

    def partial_sum(self) -> np.ndarray | None:
        return self._sum.partial_sum() if self._sum else None


def _is_small(norm: float, buffers: Tensor) -> bool:
    return norm < LARGEST and (not len(buffers) or float(buffers.abs().max()) < LARGEST)
