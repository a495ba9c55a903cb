"""Collects the updates that one call to a worker makes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flray.defenses.context import Report


class Outbox:
    """Keeps each update as a row of one matrix."""

    def __init__(self, clients: int, size: int) -> None:
        self._rows = np.empty((clients, size), np.float32)
        self._kept = 0

    def put(self, update: Tensor, report: Report, is_final: bool) -> int | None:
        """The update's row, or None if it went into a sum. An attacker's is not yet final."""
        if self._kept == len(self._rows):
            more = np.empty((self._kept + 1, len(update)), np.float32)
            self._rows = np.concatenate([self._rows, more])
        torch.from_numpy(self._rows[self._kept]).copy_(update)
        self._kept += 1
        return self._kept - 1

    def rows(self) -> np.ndarray:
        return self._rows[: self._kept]

    def partial_sum(self) -> np.ndarray | None:
        return None


OutboxMaker = Callable[[int, int], Outbox]
"""From the number of clients and the size of an update."""
