"""Rules that treat every coordinate on its own, and so accept or reject nobody."""

from pydantic import NonNegativeInt

from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext


class Median(MatrixRule):
    """The median of each coordinate; of an even count, the mean of the middle two.

        result_k = median of u_1k, ..., u_nk

    Here u_ik is coordinate k of the i-th update.
    """

    name = "median"
    source = "Yin et al. 2018"
    ranks_coordinates = True

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        return LazyAggregate(updates.trimmed_mean((len(updates) - 1) // 2))


class TrimmedMean(MatrixRule):
    """The mean of each coordinate without its f largest and f smallest values; n > 2f.

        result_k = mean of u_(f+1)k, ..., u_(n-f)k

    Here u_(i)k is the i-th smallest value of coordinate k.
    """

    name = "trimmed_mean"
    source = "Yin et al. 2018"
    ranks_coordinates = True

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def minimum_updates(self) -> int:
        return 2 * self.f + 1

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        return LazyAggregate(updates.trimmed_mean(self.f))
