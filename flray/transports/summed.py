"""The fast path of plain FedAvg: the workers add their clients' updates up, and keep none."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from flray.defenses.context import Report
from flray.transports.exact_sum import UNITS
from flray.transports.held import HeldUpdates
from flray.transports.plain import add_rows
from flray.transports.updates import Updates


class SummedUpdates(Updates):
    """Offers one sum, by sample count, since those weights are known before anybody trains.

    `total` is in an `ExactSum`'s units, each term weighted by its share of `samples`. What could
    not be added that way, an attacker's update or a huge one, is `held`.
    """

    def __init__(
        self, reports: Iterable[Report], total: np.ndarray, samples: int, held: HeldUpdates
    ) -> None:
        super().__init__(reports)
        self._total, self._samples, self._held = total, samples, held

    def weighted_sum(self, weights: Tensor, for_buffers: Tensor | None = None) -> Tensor:
        counts = np.array([report.samples for report in self.reports])
        if not np.array_equal(weights.numpy(), counts / counts.sum()):
            raise PermissionError("SummedUpdates offer only the mean by sample count")
        total = self._total / UNITS
        total *= self._samples / counts.sum()  # some of those samples' clients have been dropped
        pairs = zip(self.clients, weights.tolist(), strict=True)
        apart = {client: weight for client, weight in pairs if client in self._held.where}
        return add_rows(total, self._held.read(list(apart)), apart.values())
