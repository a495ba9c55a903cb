"""A fast path for Bulyan's selection among many updates."""

import numpy as np
import torch
from torch import Tensor

ROUNDING = 1e-14  # the most that one operation on a score may lose, as a share of the score


def pick_incrementally(squared_distances: Tensor, f: int) -> list[int]:
    """The same picks as `bulyan.pick_in_turn`, without sorting the distances after each.

    A pick removes one term from each score, so that term is subtracted. The rounding error of the
    subtractions is tracked, and any score that could be the lowest is summed again exactly.
    """
    distances, count = squared_distances.numpy(), len(squared_distances)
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
