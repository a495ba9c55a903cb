"""The interface of a round's updates, whichever way they travel."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from math import isfinite
from typing import ClassVar

from torch import Tensor

from flray.arithmetic.rows import Rows
from flray.defenses.context import Operation, Report


class Updates(ABC):
    """Each kind offers the operations that it can. Rows and weights are in the order of `reports`.

    Here alone, an update that is not finite is dropped and counted.
    """

    offers: ClassVar[frozenset[Operation]] = frozenset({Operation.WEIGHTED_SUM})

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

    @abstractmethod
    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Parameters and then buffers, in float32 on the CPU. The weights add up to 1."""

    def gram(self) -> Tensor:
        """The n-by-n inner products of the parameters, in float64 on the CPU."""
        raise self._hidden(Operation.GRAM)

    def dots(self, vector: Tensor) -> Tensor:
        """Each update's inner product with `vector`, in float64 on the CPU."""
        raise self._hidden(Operation.DOTS)

    def matrix(self) -> Tensor:
        """The parameters, an update a row."""
        raise self._hidden(Operation.MATRIX)

    def rows(self) -> Rows:
        """The same, as a rule works on them."""
        return Rows(self.matrix())

    def buffers(self) -> Tensor:
        """BatchNorm's buffers, an update a row. They come with the matrix."""
        raise self._hidden(Operation.MATRIX)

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
