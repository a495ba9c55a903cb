"""What a node holds after its neighbours have sent it their models."""

from collections.abc import Iterable

from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.arithmetic.matrix import UpdateMatrix
from flray.defenses.context import Report
from flray.transports.updates import NO_BUFFERS, Updates


class NodeMatrix(UpdateMatrix):
    """Every node ranks its rows in every round, so even small ones are worth compiling for."""

    def trimmed_mean(self, cut: int) -> UpdateMatrix:
        return UpdateMatrix(ranks.trimmed_mean(self.stored(), cut, often=True)[None])


class NodeUpdates(Updates):
    """Each model less the node's own before the round, so that a rule can take it for an update."""

    def __init__(self, reports: Iterable[Report], rows: Tensor, parameters: int) -> None:
        """The rows are all finite, and in the order of the senders' ids."""
        super().__init__(reports)
        self._rows, self._parameters = rows, parameters

    def weighted_sum(self, weights: Tensor, for_buffers: Tensor | None = None) -> Tensor:
        return kernels.combine(self._rows, weights)

    def matrix(self) -> Tensor:
        has_buffers = self._rows.shape[1] > self._parameters
        return self._rows[:, : self._parameters].contiguous() if has_buffers else self._rows

    def rows(self) -> UpdateMatrix:
        return NodeMatrix(self.matrix())

    def buffers(self) -> Tensor:
        has_buffers = self._rows.shape[1] > self._parameters
        return self._rows[:, self._parameters :].contiguous() if has_buffers else NO_BUFFERS
