"""Rules for a node that has no server, and trusts its own model above its neighbours'."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor

from flray.arithmetic import ranks
from flray.arithmetic.kernels import PAIRWISE, clip_factors, middle
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule, Rule
from flray.defenses.context import DefenseContext


def _weights(context: DefenseContext) -> np.ndarray:
    """A node's Metropolis weights. On a server, whose counts are only claimed, all are alike."""
    given = np.ones(len(context.clients)) if context.node is None else context.samples.numpy()
    return given / given.sum()


class SelfCenteredClipping(MatrixRule):
    """A node's own model, moved by the weighted mean of its neighbours' clipped differences.

        result = u_own + sum of w_j (u_j - u_own) min(1, radius / |u_j - u_own|)

    The w_j are the Metropolis weights. It is also known as ClippedGossip. A server's own update is
    zero, so there it is `norm_clip`.
    """

    name = "self_centered_clipping"
    source = "He, Karimireddy and Jaggi 2022"

    radius: PositiveFloat | None = None
    """By default the median distance of all that the node holds from its own, which is flray's
    choice: the paper's radius takes knowing who attacks."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        own = context.own_row
        distances = updates.norms(None if own is None else updates.row(own).vector())
        factors = clip_factors(distances, self.radius or middle(distances))
        shares = _weights(context) * factors.numpy()
        if own is not None:
            shares[own] += 1 - shares.sum()
        weights = torch.from_numpy(shares)
        return LazyAggregate(updates.mixed(weights), weights)


class Ios(MatrixRule):
    """Iterative outlier scissor: f times, drops the update farthest from the mean of the rest.

        result = sum of w_j u_j / sum of w_j, over the updates that are left; n > 2f

    Every mean has the Metropolis weights w_j, and a node never drops its own. On a server all weigh
    alike, which gives FABA. A tie drops the earlier update.
    """

    name = "ios"
    source = "Wu, Chen and Ling 2023"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 2 * self.f + 1

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        shares, own = _weights(context), context.own_row
        products = updates.gram().numpy() if self.f else np.empty(0)
        for _ in range(self.f):
            # The squared distances from the mean, less the mean's own square.
            distances = np.where(shares > 0, products.diagonal() - 2 * products @ shares, -np.inf)
            if own is not None:
                distances[own] = -np.inf
            shares[distances.argmax()] = 0
            shares /= shares.sum()
        weights = torch.from_numpy(shares)
        return LazyAggregate(updates.mixed(weights), weights)


class Bridge(Rule):
    """The trimmed mean of a node's neighbours, with its own model always kept; n > 2f + 1.

        result_k = mean of u_own,k and the neighbours' values but their f largest and f smallest

    This is BRIDGE-T. On a server it is `trimmed_mean`.
    """

    name = "bridge"
    source = "Fang, Yang and Bajwa 2022"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(sizes.matrix)

    def minimum_updates(self) -> int:
        return 2 * self.f + 2

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Tensor:
        if (own := context.own_row) is None:
            return ranks.trimmed_mean(updates, self.f)
        others = torch.cat([updates[:own], updates[own + 1 :]])
        trimmed, kept = ranks.trimmed_mean(others, self.f, often=True), len(updates) - 2 * self.f
        return trimmed.mul_(1 - 1 / kept).add_(updates[own], alpha=1 / kept)
