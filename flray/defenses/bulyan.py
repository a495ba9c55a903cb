import numpy as np
import torch
from pydantic import NonNegativeInt

from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.ranks import mean_around_median
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext
from flray.defenses.krum import krum_scores

ROUNDING = 1e-14


class Bulyan(MatrixRule):
    """Krum picks n - 2f updates; per coordinate, the n - 4f nearest their median are averaged.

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

    def on_matrix(self, rows: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        distances = rows.squared_distances()
        # With one neighbour the closest two always tie, and the clients' order must not decide.
        order = krum_scores(distances, self.f).argsort(stable=True)
        picked = order[pick_in_turn(distances[order][:, order].numpy(), self.f)]
        update = mean_around_median(rows.stored(), picked.tolist(), len(rows) - 4 * self.f)
        return LazyAggregate(UpdateMatrix(update[None]), picked.bincount(minlength=len(rows)))


def pick_in_turn(distances: np.ndarray, f: int) -> list[int]:
    """Krum's choice among those that are left, again and again; a tie goes to the earlier.

    A pick takes one term from each score, so the scores are kept up, and not formed anew. Those
    that are too close to the least to tell after that rounding are added up again.
    """
    count = len(distances)
    everyone, is_left = np.arange(count), np.ones(count, bool)
    nearest = np.where(np.eye(count, dtype=bool), -1, distances).argsort(axis=1, kind="stable")
    ordered, ranks = np.take_along_axis(distances, nearest, 1), nearest.argsort(axis=1)
    last = np.full(count, max(count - f - 2, 1))  # the rank of each score's farthest term
    scores, errors, picked = ordered[:, : last[0] + 1].sum(axis=1), np.zeros(count), []
    for left in range(count, 2 * f, -1):
        neighbours = left - f - 2
        with np.errstate(invalid="ignore"):  # an infinite score is never ruled out
            errors += ROUNDING * scores
            is_out = scores - errors > np.fmin.reduce((scores + errors)[is_left])
        close = np.flatnonzero(is_left & ~(is_out & (neighbours > 0)))
        among_left = ordered[close][is_left[nearest[close]]].reshape(len(close), left)
        scores[close] = torch.from_numpy(among_left[:, 1 : max(neighbours, 1) + 1]).sum(dim=1)
        errors[close] = 0
        picked.append(best := int(close[scores[close].argmin()]))
        is_left[best] = False
        if neighbours > 1:
            lost = np.minimum(ranks[:, best], last)
            with np.errstate(invalid="ignore"):
                errors += ROUNDING * scores
                scores -= ordered[everyone, lost]
            moving = np.flatnonzero(is_left & (lost == last))
            while len(moving):
                last[moving] -= 1
                moving = moving[~is_left[nearest[moving, last[moving]]]]
    return picked
