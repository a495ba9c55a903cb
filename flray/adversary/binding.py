"""Puts what attackers craft, or only try, through the cell's compression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from flray.clients.coding import Coder, Decoded


@dataclass(frozen=True)
class Binding:
    """Compresses attackers' updates with no error feedback, so they can send any valid message."""

    coder: Coder
    clients: Sequence[int]
    trained: Mapping[int, Tensor]
    """What those that have trained would send if nothing were crafted. It is decoded already."""
    weights: Mapping[int, float]
    """What some updates are multiplied by, once they are decoded."""

    def sent(self, rows: Tensor, round: int) -> tuple[Tensor, dict[int, dict[str, float]]]:
        """What arrives of a row for each attacker, and the metrics of those encoded anew."""
        if rows.stride(0) == 0 and self.coder.scheme.is_projection and not self.weights:
            # One vector for all stays one, which a simulated server then works through once.
            update, metrics = self.coder.decoded(rows[0], round, self.clients[0])
            return update.expand_as(rows), dict.fromkeys(self.clients, metrics)
        found = {c: self._of(c, row, round) for c, row in zip(self.clients, rows, strict=True)}
        updates = torch.stack([each.update for each in found.values()])
        return updates, {client: each.metrics for client, each in found.items() if each.metrics}

    def _of(self, client: int, row: Tensor, round: int) -> Decoded:
        if client in self.trained and torch.equal(self.trained[client], row):
            return Decoded(row, {})
        if (weight := self.weights.get(client)) is None:
            return self.coder.decoded(row, round, client)
        update, metrics = self.coder.decoded(row / (weight or 1), round, client)
        return Decoded(update * weight, metrics)
