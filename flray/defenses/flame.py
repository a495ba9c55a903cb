"""FLAME, a defence against backdoors by clustering, clipping and noise."""

from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext
from flray.defenses.draws import add_noise
from flray.errors import InputError


class Flame(MatrixRule):
    """Averages the majority cluster by cosine, clipped to the median norm, and adds noise.

        kept = the cluster of more than n / 2 members, by the distance 1 - cosine
        result = mean over kept of u_i min(1, S / |u_i|) + N(0, (noise x S)^2), S the median norm

    The cluster is HDBSCAN's with the paper's settings (at least n / 2 + 1 members, min_samples 1),
    which admit little more than half of the clients, also without an attack. The median norm is
    that of all n updates.
    """

    name = "flame"
    source = "Nguyen et al. 2022"

    noise: NonNegativeFloat = 0.001
    """The paper's lambda: each coordinate's noise deviation, as a multiple of the median norm."""
    compare: Literal["models", "updates"] = "models"
    """What the cosines are between. The paper can be read either way. Between updates, attackers
    who share a backdoor tend to form the core of the cluster."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 2

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        origin = None
        if self.compare == "models":
            if context.model is None:
                raise InputError(
                    "`models` needs a run's global model. Use flray.run, or `updates`.", "compare"
                )
            origin = -context.model
        kept = majority_cluster(1 - kernels.cosines_from(updates.gram(origin)).numpy())
        lengths = updates.norms()
        bound = kernels.middle(lengths)
        weights = kernels.shares(kept) * kernels.clip_factors(lengths, bound)
        noisy = add_noise(updates.mixed(weights).vector(), self.noise * bound, context)
        return LazyAggregate(UpdateMatrix(noisy[None]), weights)


def majority_cluster(distances: np.ndarray) -> Tensor:
    """A mask of the first single-linkage cluster that holds more than half of the points.

    That is what HDBSCAN finds with FLAME's settings, and here ties do not depend on the order.
    """
    order, links = _nearest_first(distances)
    half = len(order) // 2
    # Each cluster is a run of that order, and a majority's run has at least `half` links.
    height = min(max(links[start : start + half], default=0) for start in range(len(order) - half))
    labels = np.empty(len(order), int)
    labels[order] = np.cumsum([0, *(link > height + kernels.COSINE_ROUNDING for link in links)])
    return torch.from_numpy(labels == np.bincount(labels).argmax())


def _nearest_first(distances: np.ndarray) -> tuple[list[int], list[float]]:
    """The order in which Prim's algorithm joins the points, and the length of each link."""
    order, links, left = [0], [], distances.copy()
    nearest = np.full(len(left), np.inf)
    for _ in range(len(left) - 1):
        left[:, order[-1]] = nearest[order[-1]] = np.inf
        np.minimum(nearest, left[order[-1]], out=nearest)
        order.append(int(nearest.argmin()))
        links.append(float(nearest[order[-1]]))
    return order, links
