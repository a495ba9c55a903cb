"""SignGuard, which filters updates by their norms and their signs."""

from math import ceil
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from flray.arithmetic import rows
from flray.arithmetic.kernels import clip_factors, middle, shares
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes, share_of
from flray.defenses.base import LazyAggregate, RowRule
from flray.defenses.context import DefenseContext, once
from flray.defenses.draws import random_columns
from flray.defenses.mean_shift import bandwidth_of, mean_shift

# Where most updates have the same signs the estimate is zero, which mean shift cannot take.
LEAST_BANDWIDTH = 1e-5


class SignGuard(RowRule):
    """Averages the updates of usual length and usual signs, each clipped to the median norm.

        kept = {i: lower M <= |u_i| <= upper M, and u_i has usual signs}, M the median norm
        result = mean over kept of u_i min(1, M / |u_i|)

    This is the variant with no similarity feature; n >= 4. Usual signs are those of the largest
    mean-shift cluster of the shares of positive, zero and negative values. As in the authors'
    code, each share is divided by its largest value, the bandwidth is estimated at the quantile
    0.5, and an update farther than that from every mode is in no cluster.
    """

    name = "signguard"
    source = "Xu et al. 2022"

    lower: NonNegativeFloat = 0.1
    """The least length admitted, as a multiple of the median norm."""
    upper: PositiveFloat = 3.0
    """The greatest length admitted, as a multiple of the median norm."""
    fraction: float = Field(0.1, gt=0, le=1)
    """The share of the coordinates whose signs are counted, drawn anew each round."""
    sample: Literal["random", "contiguous"] = "random"
    """The paper draws those coordinates one by one, and the authors' code takes one run of them."""

    @model_validator(mode="after")
    def _lower_is_below_upper(self) -> Self:
        if self.lower >= self.upper:
            raise ValueError("`lower` must be below `upper`.")
        return self

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(int(self.fraction * sizes.matrix) + 2 * sizes.pairs)

    def minimum_updates(self) -> int:
        return 4  # the bandwidth comes from each update's nearest n / 2, itself included

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        lengths = updates.norms()
        typical = middle(lengths)
        kept = (self.lower * typical <= lengths) & (lengths <= self.upper * typical)
        sample = updates.columns(self._sampled(updates.width, context))
        kept &= usual_signs(np.array(sample.each_row(_sign_counts)))
        weights = shares(kept) * clip_factors(lengths, typical)
        return LazyAggregate(updates.mixed(weights), weights)

    def _sampled(self, width: int, context: DefenseContext) -> np.ndarray:
        count = ceil(share_of(self.fraction, width))
        if self.sample == "random":
            return random_columns(width, count, context)

        def draw() -> np.ndarray:
            return context.rng.integers(width - count + 1) + np.arange(count)

        return once(context, ("run of columns", width, count), draw)


def _sign_counts(sample: Tensor) -> tuple[int, int, int]:
    values = sample.numpy()
    positive, negative = rows.count(values > 0), rows.count(values < 0)
    return positive, len(values) - positive - negative, negative


def usual_signs(counts: np.ndarray) -> Tensor:
    """Which rows are in the largest cluster, by their counts of each sign."""
    features = counts / np.maximum(counts.max(axis=0), 1)
    labels = mean_shift(features, max(bandwidth_of(features), LEAST_BANDWIDTH))
    return torch.from_numpy(labels == np.bincount(labels[labels >= 0], minlength=1).argmax())
