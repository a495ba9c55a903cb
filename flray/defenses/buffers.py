"""Keeps attackers from going round a defence through the model's buffers, such as BatchNorm's.

No defence sees them, and a client that scales its inputs changes them and hardly any parameter.
Each tensor is judged on its own, since their scales differ. Only distances and lengths are used, so
a defence gives the same result under encryption.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.rows import Rows
from flray.defenses.context import Report

FAR = 3.0  # times the median


@dataclass(frozen=True)
class BufferBound:
    places: tuple[slice, ...]
    """Of each tensor, among the buffers."""
    attackers: int
    """How many the config assumes in a round."""
    has_honest_majority: bool
    """By the same assumption."""
    precision: float
    """The most that encryption's rounding changes a value."""

    def mean(self, rows: Rows, accepted: Tensor) -> Tensor:
        """Of one tensor, over the senders that a rule has accepted and that lie near the others.

        If those are so few that all could be attackers, as Krum's one is, it is over all near ones.
        """
        voters = torch.ones_like(accepted) if self.has_honest_majority else accepted
        to_voters = rows.squared_distances()[:, voters]
        reach = to_voters.kthvalue(to_voters.shape[1] // 2 + 1, dim=1).values
        near = voters & (reach <= FAR**2 * reach[voters].median())
        used = near & accepted
        return rows.mean((used if used.sum() > self.attackers else near).double()).vector()

    def weights(self, reports: list[Report], selected: Tensor) -> Tensor:
        """A selector's, without those who report a change far longer than the others'."""
        lengths = np.array([report.buffer_norms for report in reports])
        usual = np.median(lengths, axis=0) + self.precision
        excess = (lengths / usual).max(axis=1)
        return selected * torch.from_numpy(excess <= FAR * max(np.median(excess), 1))

    def audited(self, mean: Tensor, reports: list[Report], shares: Tensor) -> Tensor:
        """A mean is no longer than the mean of the lengths. If it is, somebody has lied."""
        allowed = shares.numpy() @ np.array([report.buffer_norms for report in reports])
        is_true = shares.any() and all(
            mean[place].double().norm() <= 1.001 * most + self.precision * sqrt(len(mean[place]))
            for place, most in zip(self.places, allowed.tolist(), strict=True)
        )
        return mean if is_true else torch.zeros_like(mean)
