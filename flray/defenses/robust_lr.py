"""The robust learning rate, which reverses coordinates on whose sign too few clients agree."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from flray.arithmetic.kernels import sign_sums, weighted_mean
from flray.component import Need, Sizes
from flray.defenses.base import Rule
from flray.defenses.context import DefenseContext
from flray.defenses.counts import WeighsBySamples


class RobustLearningRate(WeighsBySamples, Rule):
    """The mean, reversed in each coordinate where |sum of the updates' signs| is below a threshold.

        result_k = mean_k if |sum of sign(u_ik)| >= threshold, or else -mean_k

    It is meant for backdoors and bounds no length: put the step `clipping` before it for that.
    """

    name = "robust_lr"
    source = "Ozdayi et al. 2021"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""
    threshold: PositiveInt | None = None
    """The paper's theta, which it sets for each experiment. By default f + 1, the least that the
    attackers cannot reach alone."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def minimum_updates(self) -> int:
        return self.threshold or self.f + 1  # fewer would reverse every coordinate

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Tensor:
        agreed = sign_sums(updates).abs() >= (self.threshold or self.f + 1)
        context.log("reversed_share", int((~agreed).sum()) / len(agreed))
        mean = weighted_mean(updates, self.client_weights(context))
        return torch.where(agreed, mean, -mean)
