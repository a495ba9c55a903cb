"""Attacks that move the honest mean as far as the honest updates' own scatter allows."""

from abc import abstractmethod
from typing import Literal

from torch import Tensor

from flray.arithmetic.kernels import PAIRWISE, dots, squared_distances
from flray.attacks.base import Attack, CraftContext
from flray.attacks.tools import Direction, honest_estimate, mean, perturbation
from flray.component import Need, Sizes


class _WithinScatter(Attack):
    source = "Shejwalkar and Houmansadr 2021"
    needs_honest = True

    direction: Direction = "unit"
    """p: against the honest mean (`unit`), against its signs (`sign`), or along each coordinate's
    standard deviation (`std`). The paper picks one for each task."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    @abstractmethod
    def _gamma(self, honest: Tensor, p: Tensor) -> float:
        """How far to go along the unit vector `p`."""

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest = honest_estimate(updates, context, at_least=2)
        centre = mean(honest)
        p = perturbation(self.direction, honest, centre)
        gamma = self._gamma(honest, p)
        context.log("gamma", gamma)
        return centre + gamma * p


class MinMax(_WithinScatter):
    """Strays from the honest mean, but no further from any honest update than they lie apart.

    All send mean + gamma p, with the largest gamma whose greatest distance to an honest update is
    at most the greatest between two of them. The paper searches for gamma; here it is solved for.
    """

    name = "min_max"
    enough_honest = 2

    def _gamma(self, honest: Tensor, p: Tensor) -> float:
        distances, along = squared_distances(honest), dots(honest, p)
        along -= along.mean()
        # Each update bounds gamma by a quadratic: gamma^2 - 2 gamma along <= room.
        room = distances.max() - _to_mean(distances)
        return float((along + (along.square() + room).sqrt()).min())


class MinSum(_WithinScatter):
    """Strays from the honest mean, with a sum of squared distances no more than an honest one's.

    All send mean + gamma p, with the largest gamma whose sum of squared distances to the honest
    updates is at most such a sum of an honest one. The paper searches for gamma; for a unit p it
    is exactly that honest update's distance from the mean.
    """

    name = "min_sum"
    enough_honest = 2
    revision = 2

    bound: Literal["greatest", "least"] = "least"
    """Which honest sum. The authors' code takes the least, which gives the attackers Krum's best
    score. The paper's text says the greatest, which goes farther, so that Krum leaves it out."""

    def _gamma(self, honest: Tensor, p: Tensor) -> float:
        squares = _to_mean(squared_distances(honest))
        return float((squares.max() if self.bound == "greatest" else squares.min()).clamp(0).sqrt())


def _to_mean(distances: Tensor) -> Tensor:
    """Each point's squared distance to the mean, from the pairwise squared distances."""
    return distances.mean(dim=1) - distances.mean() / 2
