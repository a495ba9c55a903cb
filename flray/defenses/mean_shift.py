"""Mean-shift clustering of a few points, in which all seeds climb at once.

It gives the clusters of scikit-learn's `MeanShift(bin_seeding=True, cluster_all=False)`, which on
twenty points spends nearly all its time on checks and dispatch.
"""

import numpy as np

MOST_STEPS = 301
TOLERANCE = 1e-3  # of the bandwidth


def bandwidth_of(points: np.ndarray) -> float:
    """The mean distance from a point to the farthest of its nearest half, itself included."""
    rank = max(len(points) // 2, 1) - 1
    return float(np.partition(_distances(points, points), rank)[:, rank].mean())


def mean_shift(points: np.ndarray, bandwidth: float) -> np.ndarray:
    """Each point's nearest mode, numbered from the densest; -1 if none is within the bandwidth."""
    bins = dict.fromkeys(map(tuple, np.round(points / bandwidth).tolist()))
    seeds = points if len(bins) == len(points) else np.array(list(bins)) * bandwidth
    ends, sizes = _climbed(seeds, points, bandwidth)
    ranked = sorted({*zip(sizes.tolist(), map(tuple, ends.tolist()), strict=True)}, reverse=True)
    modes = np.array([mode for size, mode in ranked if size])
    are_near, are_kept = _distances(modes, modes) <= bandwidth, np.ones(len(modes), bool)
    for place, near in enumerate(are_near):
        if are_kept[place]:
            are_kept[place + 1 :] &= ~near[place + 1 :]
    distances = _distances(points, modes[are_kept])
    return np.where(distances.min(axis=1) <= bandwidth, distances.argmin(axis=1), -1)


def _climbed(
    seeds: np.ndarray, points: np.ndarray, bandwidth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Where each seed comes to rest, and of how many points that is the mean."""
    ends, sizes, moving = seeds.copy(), np.zeros(len(seeds), int), np.arange(len(seeds))
    for _ in range(MOST_STEPS):
        before = ends[moving]
        near = _distances(before, points) <= bandwidth
        sizes[moving] = counts = near.sum(axis=1)
        ends[moving] = after = np.einsum("ij,jk", near, points) / np.maximum(counts, 1)[:, None]
        steps = np.sqrt(np.square(after - before).sum(axis=1))
        if not len(moving := moving[(steps > TOLERANCE * bandwidth) & (counts > 0)]):
            break
    return ends, sizes


def _distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist  # it is slow to import

    return cdist(some, others)
