"""Updates that are split between two servers, which open only inner products and results."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.span import Span
from flray.crypto.two_server import TwoServer
from flray.data.dataset import as_tensor
from flray.defenses.buffers import BufferBound
from flray.defenses.context import Operation, Report
from flray.errors import CellError
from flray.transports.base import Delivery, Transport
from flray.transports.held import HeldUpdates
from flray.transports.shared_matrix import Parties, SharedMatrix
from flray.transports.updates import OpenedSum, Updates

BYTES_FOR_A_BYTE = 4  # two words of 64 bits for a float32


class SharedUpdates(Updates):
    def __init__(
        self,
        reports: Iterable[Report],
        held: HeldUpdates,
        scheme: TwoServer,
        parties: Parties,
        parameters: int,
        buffers: Sequence[slice],
    ) -> None:
        """Each of the `buffers`, by its place after the parameters, is shared on its own."""
        super().__init__(reports)
        self._parties = parties
        self._parameters = SharedMatrix(
            parties, "parameters", range(parameters), scheme.for_parameters
        )
        columns = (range(parameters + at.start, parameters + at.stop) for at in buffers)
        self._buffers = [SharedMatrix(parties, str(c), c, scheme.for_buffers) for c in columns]
        self._parts = [self._parameters, *self._buffers]
        for part in self._parts if self.clients else ():
            part.send(held, self.clients)

    def measure_reports(self, model: Tensor, with_buffers: bool = False) -> None:
        """Puts the servers' own norms and cosines in place of what the clients claimed."""
        if not self.clients:
            return
        model_square, squares = float(kernels.gram(model[None])), self._parameters.gram.diagonal()
        measured = zip(self.reports, squares, self._parameters.dots(model), strict=True)
        lengths = [part.lengths.tolist() for part in self._buffers if with_buffers]
        self.reports = [
            replace(
                report,
                norm=float(np.sqrt(square)),
                cosine=kernels.cosine_after(model_square, float(along), float(square)),
                buffer_norms=tuple(each[row] for each in lengths),
            )
            for row, (report, square, along) in enumerate(measured)
        ]

    def weighted_sum(self, weights: Tensor, for_buffers: Tensor | None = None) -> Tensor:
        own = (weights if for_buffers is None else for_buffers).numpy()
        total = self._parameters.combine(weights.numpy())
        return torch.cat([total, *(part.combine(own) for part in self._buffers)])

    def lengths(self) -> Tensor:
        return torch.from_numpy(np.sqrt(sum(part.gram.diagonal() for part in self._parts)))

    def rows(self) -> UpdateMatrix:
        return Span(self._parameters, self._parameters.units)

    def combined_buffers(self, weights: Tensor | None, bound: BufferBound | None) -> Tensor:
        if not self._buffers:
            return torch.empty(0)
        if weights is None:
            raise CellError(
                "two servers cannot take the median of the model's buffers. Have the rule give "
                "weights, or use a model without BatchNorm."
            )
        if bound:
            return bound.combined([Span(part, part.units) for part in self._buffers], weights)
        return torch.cat([part.combine(kernels.shares(weights).numpy()) for part in self._buffers])

    def opened(self) -> list[OpenedSum]:
        return [
            OpenedSum([self.clients[row] for row in np.flatnonzero(coefficients)], vector)
            for coefficients, vector in self._parameters.openings
        ]

    def traffic(self, receivers: int, vector_bytes: int, shared_bytes: int) -> dict[str, float]:
        """`bytes/servers` is from the key centre to the servers, and between those."""
        found = super().traffic(receivers, vector_bytes, shared_bytes)
        found["bytes/up"] *= BYTES_FOR_A_BYTE
        found["bytes/servers"] = self._parties.bytes
        found["clipped_values"] = sum(part.clipped_values for part in self._parts)
        if openings := self._parameters.openings:
            found["rounding_error"] = self._parameters.rounding_error(openings[0])
        return found


class TwoServerTransport(Transport[Delivery]):
    offers = frozenset(Operation) - {Operation.MATRIX}
    pools = ("crypto", "servers")
    measures_updates = True

    def open(self, samples: dict[int, int], keeps_honest: bool) -> Delivery:
        return Delivery(self.connection.pools.clients)

    def receive(self, delivery: Delivery, reports: Iterable[Report], model: np.ndarray) -> Updates:
        link, scheme = self.connection, self.connection.scheme
        assert isinstance(scheme, TwoServer)
        parties, count = Parties(link.pools.servers, link.pools.crypto), link.parameters
        with link.watch.phase("encrypt"):
            updates = SharedUpdates(reports, delivery.held, scheme, parties, count, link.buffers)
        if link.reads_reports:
            updates.measure_reports(as_tensor(model[:count]), link.bounds_buffers)
        return updates
