"""FLTrust, which weighs the updates by their agreement with the server's own."""

import numpy as np
import torch

from flray.arithmetic.kernels import norms
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext
from flray.errors import InputError


class FLTrust(MatrixRule):
    """The mean weighted by max(0, cosine with the server's own update), at that update's length.

        trust_i = max(0, cos(u_i, g)), where g is the server's update
        result = sum of trust_i u_i |g| / |u_i|, over the sum of trust_i

    The server trains on the holdout, which is the paper's root data set. Each update is rescaled
    to the length of the server's before the mean. If no cosine is positive, nobody is used.
    Once the model fits a small holdout, the server's update and so every step becomes short.
    """

    name = "fltrust"
    source = "Cao et al. 2021"
    needs_holdout = True

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        if context.holdout is None:
            raise InputError("must be above 0 for fltrust, which trains on it.", "data.holdout")
        root = context.holdout.train(context.rng)
        lengths, root_length = updates.norms().numpy(), norms(root[None]).item()
        # The cosine is undefined for a zero update, and for all once the model has diverged.
        with np.errstate(all="ignore"):
            cosines = updates.dots(root).numpy() / (lengths * root_length)
            trust = np.where(np.isfinite(cosines) & (cosines > 0), cosines, 0.0)
            factors = np.where(trust > 0, trust / trust.sum() * root_length / lengths, 0.0)
        return LazyAggregate(updates.mixed(torch.from_numpy(factors)), torch.from_numpy(trust))
