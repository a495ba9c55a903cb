"""Rules that bound each update's length and exclude nobody."""

import torch
from pydantic import PositiveFloat

from flray.arithmetic.kernels import clip_factors, middle
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext


class NormClip(MatrixRule):
    """The plain mean of the updates, each clipped to the norm `bound`.

        result = mean of u_i / max(1, |u_i| / bound)

    No update is left out.
    """

    name = "norm_clip"
    source = "Sun et al. 2019"

    bound: PositiveFloat | None = None
    """By default, the round's median norm."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        lengths = updates.norms()
        weights = clip_factors(lengths, self.bound or middle(lengths)) / len(updates)
        return LazyAggregate(updates.mixed(weights), weights)


class FedEqual(MatrixRule):
    """The plain mean of the updates, each rescaled to the median norm.

        result = mean of u_i M / |u_i|, where M is the median of the norms

    This is flray's interpretation of equalising the updates' weight, not the paper's exact rule.
    """

    name = "fedequal"
    source = "after Chen et al. 2021"

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        lengths = updates.norms()
        factors = torch.where(lengths > 0, middle(lengths) / lengths, 0.0)
        return LazyAggregate(updates.mixed(factors / len(updates)), lengths > 0)
