"""Bulyan: repeated Krum, and then a mean around the median of each coordinate."""

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor

from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.ranks import mean_around_median
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.bulyan_incremental import pick_incrementally
from flray.defenses.context import DefenseContext
from flray.defenses.krum import krum_scores

INCREMENTAL_FROM = 32  # updates; with fewer, the plain form is as fast


class Bulyan(MatrixRule):
    """Krum picks n - 2f updates; per coordinate, the n - 4f nearest their median are averaged.

        S = n - 2f updates, each Krum's choice among those that have not been picked yet
        result_k = mean of the n - 4f values u_ik of S that are nearest to their median

    Needs n >= 4f + 3. Krum runs again after each pick, on the updates that are left, with the same
    f and at least one neighbour. A tie goes to the better score among all n. The median of an even
    count is the mean of the middle two. The picked updates count as used.
    """

    name = "bulyan"
    source = "El Mhamdi et al. 2018"
    ranks_coordinates = True

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 4 * self.f + 3

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        distances = updates.squared_distances()
        # With one neighbour the closest two always tie, and the clients' order must not decide.
        order = krum_scores(distances, self.f).argsort(stable=True)
        pick = pick_in_turn if len(updates) < INCREMENTAL_FROM else pick_incrementally
        picked = order[pick(distances[order][:, order], self.f)]
        update = mean_around_median(updates.stored(), picked.tolist(), len(updates) - 4 * self.f)
        return LazyAggregate(UpdateMatrix(update[None]), picked.bincount(minlength=len(updates)))


def pick_in_turn(distances: Tensor, f: int) -> list[int]:
    """Krum's choice among the updates that are left, n - 2f times. A tie goes to the earlier."""
    left, picked = list(range(len(distances))), []
    while len(left) > 2 * f:
        among_left = torch.from_numpy(distances.numpy()[np.ix_(left, left)])
        picked.append(left.pop(int(krum_scores(among_left, f).argmin())))
    return picked
