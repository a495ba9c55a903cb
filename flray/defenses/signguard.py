"""SignGuard, which filters updates by their norms and their signs."""

import warnings
from math import ceil
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from flray.arithmetic.kernels import clip_factors, combine, norms, random_columns, shares
from flray.component import Need, Sizes, share_of
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext

# Where most updates have the same signs the estimate is zero, which mean shift cannot take.
LEAST_BANDWIDTH = 1e-5


class SignGuard(Rule):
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
        return Need(int(self.fraction * sizes.matrix) + sizes.pairs)

    def minimum_updates(self) -> int:
        return 4  # the bandwidth comes from each update's nearest n / 2, itself included

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        lengths = norms(updates)
        typical = lengths.quantile(0.5)
        kept = (self.lower * typical <= lengths) & (lengths <= self.upper * typical)
        kept &= usual_signs(self._sampled(updates, context.rng))
        weights = shares(kept) * clip_factors(lengths, typical)
        return Aggregate(combine(updates, weights), weights)

    def _sampled(self, updates: Tensor, rng: np.random.Generator) -> np.ndarray:
        count = ceil(share_of(self.fraction, updates.shape[1]))
        if self.sample == "random":
            return random_columns(updates, count, rng)
        start = rng.integers(updates.shape[1] - count + 1)
        return updates[:, start : start + count].cpu().numpy()


def usual_signs(sample: np.ndarray) -> Tensor:
    """Which rows are in the largest cluster of sign statistics."""
    from sklearn.cluster import MeanShift, estimate_bandwidth

    counts = np.stack([signs.sum(axis=1) for signs in (sample > 0, sample == 0, sample < 0)], 1)
    features = counts / np.maximum(counts.max(axis=0), 1)
    bandwidth = max(estimate_bandwidth(features, quantile=0.5), LEAST_BANDWIDTH)
    clustering = MeanShift(bandwidth=bandwidth, bin_seeding=True, cluster_all=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Binning data failed")  # each point is then a seed
        labels = clustering.fit_predict(features)
    return torch.from_numpy(labels == np.bincount(labels[labels >= 0], minlength=1).argmax())
