"""Keeps attackers from going round a defence through the model's buffers, such as BatchNorm's.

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
    places: dict[str, slice]
    """Of each tensor, among the buffers."""
    attackers: int
    """How many the config assumes in a round."""
    precision: float
    """The most that encryption's rounding changes a value."""
    scales: tuple[float, ...] = ()
    """For each tensor, the length of a change that doubles a variance or moves a mean by one
    deviation."""

    def at(self, buffers: Tensor) -> Self:
        """For a round that starts from these."""
        scales = []
        for name, place in self.places.items():
            variance = self.places.get(name.removesuffix("running_mean") + "running_var")
            sizes = buffers[variance].sqrt() if variance else buffers[place]
            is_known = variance or name.endswith("running_var")
            scales.append(float((sizes if is_known else sizes.abs().clamp(min=1)).double().norm()))
        return replace(self, scales=tuple(scales))

    def combined(self, tensors: list[UpdateMatrix], weights: Tensor | None) -> Tensor:
        """Under a rule: the median if it has no weights, or else a mean without outliers."""
        results = []
        for rows, scale in zip(tensors, self.scales, strict=True):
            lengths = rows.norms().numpy()
            if weights is None:
                result = rows.trimmed_mean((len(rows) - 1) // 2)
            else:
                result = rows.mean(self._used(rows, lengths, weights > 0).double())
            results.append(_limited(result.vector(), lengths, scale))
        return torch.cat(results)

    def weights(self, reports: list[Report], selected: Tensor) -> Tensor:
        """A selector's, without those who report a change far longer than the others'."""
        lengths = np.array([report.buffer_norms for report in reports])
        usual = np.array([self._usual(each, len(reports)) for each in lengths.T])
        excess = (lengths / (usual + self.precision)).max(axis=1)
        return selected * torch.from_numpy(excess <= FAR * max(self._usual(excess, len(excess)), 1))

    def audited(self, mean: Tensor, reports: list[Report], shares: Tensor) -> Tensor:
        """A mean is no longer than the mean of the lengths. If it is, somebody has lied."""
        lengths = np.array([report.buffer_norms for report in reports])
        parts = [mean[place] for place in self.places.values()]
        is_true = shares.any() and all(
            part.double().norm() <= 1.001 * most + self.precision * sqrt(len(part))
            for part, most in zip(parts, (shares.numpy() @ lengths).tolist(), strict=True)
        )
        if not is_true:
            return torch.zeros_like(mean)
        return torch.cat(list(map(_limited, parts, lengths.T, self.scales)))

    def _used(self, rows: UpdateMatrix, lengths: np.ndarray, accepted: Tensor) -> Tensor:
        """The accepted that lie near the others. If all of those could be attackers, as Krum's one
        could, it is all that lie near."""
        near = accepted
        if self._has_honest_majority(len(rows)):
            reach = rows.squared_distances().kthvalue(len(rows) // 2 + 1, dim=1).values
            near = reach <= FAR**2 * reach.median()
        near = near & torch.from_numpy(lengths <= LONG * self._usual(lengths[near], len(rows)))
        return near & accepted if (near & accepted).sum() > self.attackers else near

    def _usual(self, lengths: np.ndarray, senders: int) -> float:
        """The lower median, or with no majority to trust the least. Zero is from no training."""
        moved = np.sort(lengths[lengths > 0])
        place = (len(moved) - 1) // 2 if self._has_honest_majority(senders) else 0
        return float(moved[place]) if len(moved) else 0.0

    def _has_honest_majority(self, senders: int) -> bool:
        return 2 * self.attackers < senders


def _limited(change: Tensor, lengths: np.ndarray, scale: float) -> Tensor:
    """Where the senders disagree widely, chance may have given the attackers this round."""
    length, moved = float(change.double().norm()), lengths[lengths > 0]
    is_contested = len(moved) and moved.max() > LONG * moved.min()
    return change * (scale / length) if is_contested and length > scale else change
