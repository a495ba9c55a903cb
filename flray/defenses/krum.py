import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext
from flray.defenses.kernels import PAIRWISE, squared_distances, weighted_mean


def krum_scores(distances: Tensor, f: int) -> Tensor:
    """Each update's sum of squared distances to its n - f - 2 nearest others, at least one."""
    neighbours = max(len(distances) - f - 2, 1)
    return distances.sort(dim=1).values[:, 1 : neighbours + 1].sum(dim=1)


class Krum(Rule):
    """The update with the least sum of squared distances to its n - f - 2 nearest; n >= 2f + 3.

    A tie goes to the earlier update.
    """

    name = "krum"
    source = "Blanchard et al. 2017"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 2 * self.f + 3

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        best = int(krum_scores(squared_distances(updates), self.f).argmin())
        return Aggregate(updates[best].clone(), torch.arange(len(updates)) == best)


class MultiKrum(Krum):
    """The plain mean of the `keep` updates with the best Krum scores; n >= 2f + 3.

    The scores are computed once, not again after each pick. A tie goes to the earlier update.
    """

    name = "multi_krum"

    keep: PositiveInt | None = None
    """How many updates to average. By default n - f."""

    def minimum_updates(self) -> int:
        return max(super().minimum_updates(), self.keep or 0)

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        ranking = krum_scores(squared_distances(updates), self.f).argsort(stable=True)
        kept = ranking.argsort() < (self.keep or len(updates) - self.f)
        return Aggregate(weighted_mean(updates, kept), kept)
