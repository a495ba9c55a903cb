from typing import Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.rough import distance_bounds, suits_rough_distances
from flray.arithmetic.stripes import Matrix, are_equal
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext


def krum_scores(distances: Tensor, f: int) -> Tensor:
    """Each update's sum of squared distances to its n - f - 2 nearest others, at least one."""
    neighbours = max(len(distances) - f - 2, 1)
    return distances.sort(dim=1).values[:, 1 : neighbours + 1].sum(dim=1)


class Krum(MatrixRule):
    """The update with the least sum of squared distances to its n - f - 2 nearest; n >= 2f + 3.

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

    def on_matrix(self, rows: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        best = self._least_scored(rows, 1)
        return LazyAggregate(rows.row(int(best.nonzero())), best)

    def _least_scored(self, rows: UpdateMatrix, keep: int) -> Tensor:
        """Which `keep` rows have the least scores."""
        if suits_rough_distances(rows) and (kept := self._roughly(rows.stored(), keep)) is not None:
            return kept
        return self._scores(rows.squared_distances()).argsort(stable=True).argsort() < keep

    def _scores(self, squares: Tensor) -> Tensor:
        raised = squares if self.power == 2 else squares.clamp(min=0) ** (self.power / 2)
        return krum_scores(raised, self.f)

    def _roughly(self, updates: Matrix, keep: int) -> Tensor | None:
        """The same from float32 products, or None where their errors could change the choice."""
        lower, upper = map(self._scores, distance_bounds(updates))
        if not upper.isfinite().all():
            return None
        kept = upper.argsort(stable=True).argsort() < keep
        if kept.all() or upper[kept].max() < lower[~kept].min():
            return kept
        is_open = torch.where(kept, upper >= lower[~kept].min(), lower <= upper[kept].max())
        first, *others = is_open.nonzero().flatten().tolist()
        if not are_equal(updates, [(first, other) for other in others]).all():
            return None
        return torch.where(is_open, is_open.cumsum(0) <= (kept & is_open).sum(), kept)


class MultiKrum(Krum):
    """The plain mean of the `keep` updates with the best Krum scores; n >= 2f + 3.

    The scores are computed once, not again after each pick. A tie goes to the earlier update.
    """

    name = "multi_krum"

    keep: PositiveInt | None = None
    """How many updates to average. By default n - f."""

    def minimum_updates(self) -> int:
        return max(super().minimum_updates(), self.keep or 0)

    def on_matrix(self, rows: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        kept = self._least_scored(rows, self.keep or len(rows) - self.f)
        return LazyAggregate(rows.mean(kept), kept)
