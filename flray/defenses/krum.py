"""Krum and Multi-Krum, which choose the updates that lie closest to their neighbours."""

from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from flray.arithmetic import float32_distances
from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext


@np.errstate(over="ignore")
def krum_scores(distances: Tensor, f: int) -> Tensor:
    """Each update's sum of `distances` to its n - f - 2 nearest others, and at least one."""
    neighbours = max(len(distances) - f - 2, 1)
    return torch.from_numpy(np.sort(distances.numpy())[:, 1 : neighbours + 1].sum(axis=1))


class Krum(MatrixRule):
    """The update with the least sum of squared distances to its n - f - 2 nearest; n >= 2f + 3.

        score(i) = sum of |u_i - u_j|^2 over the n - f - 2 updates u_j nearest to u_i
        result = the u_i with the lowest score

    A tie goes to the earlier update.
    """

    name = "krum"
    source = "Blanchard et al. 2017"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""
    power: Literal[1, 2, 4] = 2
    """What each distance is raised to in a score. The paper has 2. Karimireddy, He and Jaggi's
    code has 4, and Baruch, Baruch and Goldberg's 1."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 2 * self.f + 3

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        best = self._lowest_scored(updates, 1)
        return LazyAggregate(updates.row(best.tolist().index(True)), best)

    def _lowest_scored(self, updates: UpdateMatrix, count: int) -> Tensor:
        """A mask of the `count` updates with the lowest scores."""
        if (fast := float32_distances.lowest_scored(updates, self._scores, count)) is not None:
            return fast
        ranks = self._scores(updates.squared_distances()).numpy().argsort(kind="stable").argsort()
        return torch.from_numpy(ranks < count)

    def _scores(self, squares: Tensor) -> Tensor:
        raised = squares if self.power == 2 else squares.clamp(min=0) ** (self.power / 2)
        return krum_scores(raised, self.f)


class MultiKrum(Krum):
    """The plain mean of the `keep` updates with the best Krum scores; n >= 2f + 3.

        result = mean of the `keep` updates u_i with the lowest score(i)

    The scores are computed once, not again after each pick. A tie goes to the earlier update.
    """

    name = "multi_krum"

    keep: PositiveInt | None = None
    """How many updates to average. By default n - f."""

    def minimum_updates(self) -> int:
        return max(super().minimum_updates(), self.keep or 0)

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        kept = self._lowest_scored(updates, self.keep or len(updates) - self.f)
        return LazyAggregate(updates.mean(kept), kept)
