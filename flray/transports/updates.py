"""The interface of a round's updates, whichever way they travel."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from math import isfinite
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.arithmetic.matrix import UpdateMatrix
from flray.defenses.base import Defense
from flray.defenses.buffers import BufferBound
from flray.defenses.context import Operation, Report
from flray.models.network import CPU


class View(NamedTuple):
    """A vector that a scheme has opened."""

    clients: list[int]
    """Those whose updates are in it."""
    parameters: Tensor


class Updates(ABC):
    """Each kind offers the operations that it can. Rows and weights are in the order of `reports`.

    Here alone, an update that is not finite is dropped and counted.
    """

    offers: ClassVar[frozenset[Operation]] = frozenset({Operation.WEIGHTED_SUM})
    device: torch.device = CPU
    """Of the rows."""

    def __init__(self, reports: Iterable[Report]) -> None:
        self.reports: list[Report] = []
        self.non_finite: list[int] = []
        # By id, since rules break ties by position.
        for report in sorted(reports, key=lambda report: report.client):
            if isfinite(report.norm) and isfinite(report.cosine):
                self.reports.append(report)
            else:
                self.non_finite.append(report.client)
        self.clients = [report.client for report in self.reports]

    @classmethod
    def serves(cls, defense: Defense) -> bool:
        return defense.needs <= cls.offers

    @abstractmethod
    def weighted_sum(self, weights: Tensor, for_buffers: Tensor | None = None) -> Tensor:
        """Parameters and then buffers, in float32 on the CPU. The weights add up to 1.

        The buffers may have weights of their own, among the same clients.
        """

    def noisy_sum(self, factors: Tensor, noise: Tensor) -> Tensor:
        """The sum by factors of at most 1, plus `noise`. No client may see it without the noise."""
        if not factors.any():
            return noise.clone()
        return self.weighted_sum(kernels.shares(factors)).mul_(float(factors.sum())).add_(noise)

    def lengths(self) -> Tensor:
        """Of each update with its buffers, as the server measures it, in float64 on the CPU."""
        raise self._hidden(Operation.GRAM)

    def matrix(self) -> Tensor:
        """The parameters, an update a row."""
        raise self._hidden(Operation.MATRIX)

    def rows(self) -> UpdateMatrix:
        """The same, as a rule works on them: their inner products come this way too."""
        return UpdateMatrix(self.matrix())

    def buffers(self) -> Tensor:
        """BatchNorm's buffers, an update a row. They come with the matrix."""
        raise self._hidden(Operation.MATRIX)

    def combined_buffers(self, weights: Tensor | None, bound: BufferBound | None) -> Tensor:
        """Their mean by a rule's weights, or their median if it has none, within the bound."""
        return combined(self.buffers(), weights, bound)

    def opened(self) -> list[View]:
        """All that has been opened so far, where the updates themselves are hidden."""
        return []

    def traffic(self, receivers: int, vector_bytes: int, shared_bytes: int) -> dict[str, float]:
        """What the protocol sends, whatever shortcuts the simulation takes.

        `shared_bytes` is what the training algorithm tells every client besides the model.
        """
        return {
            "bytes/up": vector_bytes * (len(self.reports) + len(self.non_finite)),
            "bytes/down": (vector_bytes + shared_bytes) * receivers,
        }

    def _hidden(self, operation: Operation) -> PermissionError:
        return PermissionError(f"{type(self).__name__} offer no {operation}")


def combined(buffers: Tensor, weights: Tensor | None, bound: BufferBound | None) -> Tensor:
    if not buffers.numel():
        return torch.empty(0)
    if bound:
        tensors = [UpdateMatrix(buffers[:, place].contiguous()) for place in bound.places.values()]
        return bound.combined(tensors, weights)
    return ranks.median(buffers) if weights is None else kernels.weighted_mean(buffers, weights)
