"""Keeps attackers from bypassing a defence through the model's buffers, such as BatchNorm's.

No defence sees them, and a client that scales its inputs changes them and hardly any parameter.
Each tensor is judged on its own, since their scales differ. Only distances and lengths are used,
which every kind of encryption offers.
"""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.matrix import UpdateMatrix
from flray.defenses.context import Report

FAR = 3.0  # times the usual distance, or the usual excess
LONG = 10.0  # times the usual length


@dataclass(frozen=True)
class BufferBound:
    """Aggregates the clients' changes to the buffers robustly."""

    places: dict[str, slice]
    """Each buffer tensor's columns in the vector of all buffers."""
    attackers: int
    """How many attackers the config assumes in a round."""
    precision: float
    """The most that encryption's rounding changes a value."""
    scales: tuple[float, ...] = ()
    """For each tensor, the length of a change that doubles a variance or moves a mean by one
    deviation."""

    def at(self, buffers: Tensor) -> Self:
        """This bound with the scales of a round that starts from these buffers."""
        scales = []
        for name, place in self.places.items():
            variance = self.places.get(name.removesuffix("running_mean") + "running_var")
            sizes = buffers[variance].sqrt() if variance else buffers[place]
            is_known = variance or name.endswith("running_var")
            scales.append(float((sizes if is_known else sizes.abs().clamp(min=1)).double().norm()))
        return replace(self, scales=tuple(scales))

    def combined(self, tensors: list[UpdateMatrix], weights: Tensor | None) -> Tensor:
        """The change under a rule: the median if it gave no weights, or a mean without outliers."""
        results = []
        for rows, scale in zip(tensors, self.scales, strict=True):
            lengths = rows.norms().numpy()
            if weights is None:
                result = rows.trimmed_mean((len(rows) - 1) // 2)
            else:
                result = rows.mean(self._used(rows, lengths, weights > 0).double())
            results.append(_clipped_if_contested(result.vector(), lengths, scale))
        return torch.cat(results)

    def weights(self, reports: list[Report], selected: Tensor) -> Tensor:
        """A selector's weights, with zero for any client that reports an unusually long change."""
        lengths = np.array([report.buffer_norms for report in reports])
        usual = np.array([self._usual(each, len(reports)) for each in lengths.T])
        excess = (lengths / (usual + self.precision)).max(axis=1)
        return selected * torch.from_numpy(excess <= FAR * max(self._usual(excess, len(excess)), 1))

    def audited(self, mean: Tensor, reports: list[Report], shares: Tensor) -> Tensor:
        """The mean, or zero if it is longer than the mean reported norm, which proves a lie."""
        lengths = np.array([report.buffer_norms for report in reports])
        parts = [mean[place] for place in self.places.values()]
        is_true = shares.any() and all(
            part.double().norm() <= 1.001 * most + self.precision * sqrt(len(part))
            for part, most in zip(parts, (shares.numpy() @ lengths).tolist(), strict=True)
        )
        if not is_true:
            return torch.zeros_like(mean)
        return torch.cat(list(map(_clipped_if_contested, parts, lengths.T, self.scales)))

    def _used(self, rows: UpdateMatrix, lengths: np.ndarray, accepted: Tensor) -> Tensor:
        """A mask of the clients that the rule accepted and that are no outliers.

        If those are so few that all could be attackers, as under Krum, it is all but the outliers.
        """
        near = accepted
        if self._has_honest_majority(len(rows)):
            reach = rows.squared_distances().kthvalue(len(rows) // 2 + 1, dim=1).values
            near = reach <= FAR**2 * reach.median()
        near = near & torch.from_numpy(lengths <= LONG * self._usual(lengths[near], len(rows)))
        return near & accepted if (near & accepted).sum() > self.attackers else near

    def _usual(self, lengths: np.ndarray, senders: int) -> float:
        """The lower median of the norms, or the least if there may be no honest majority.

        A norm of zero comes from a client that has not trained, and does not count.
        """
        moved = np.sort(lengths[lengths > 0])
        place = (len(moved) - 1) // 2 if self._has_honest_majority(senders) else 0
        return float(moved[place]) if len(moved) else 0.0

    def _has_honest_majority(self, senders: int) -> bool:
        return 2 * self.attackers < senders


def _clipped_if_contested(change: Tensor, lengths: np.ndarray, scale: float) -> Tensor:
    """Clips the change to `scale` if the norms differ widely: attackers may be the majority."""
    length, moved = float(change.double().norm()), lengths[lengths > 0]
    is_contested = len(moved) and moved.max() > LONG * moved.min()
    return change * (scale / length) if is_contested and length > scale else change
