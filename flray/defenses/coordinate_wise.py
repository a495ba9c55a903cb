"""Rules that treat every coordinate on its own, and so accept or reject nobody."""

from pydantic import NonNegativeInt
from torch import Tensor

from flray.component import Need, Sizes
from flray.defenses import kernels
from flray.defenses.base import Rule
from flray.defenses.context import DefenseContext


class Median(Rule):
    """The median of each coordinate; of an even count, the mean of the middle two."""

    name = "median"
    source = "Yin et al. 2018"

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Tensor:
        return kernels.median(updates)


class TrimmedMean(Rule):
    """The mean of each coordinate without its f largest and f smallest values; n > 2f."""

    name = "trimmed_mean"
    source = "Yin et al. 2018"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def minimum_updates(self) -> int:
        return 2 * self.f + 1

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Tensor:
        return kernels.trimmed_mean(updates, self.f)
