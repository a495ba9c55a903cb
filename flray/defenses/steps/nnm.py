"""Nearest neighbour mixing (NNM)."""

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor

from flray.arithmetic.kernels import PAIRWISE
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.context import DefenseContext
from flray.defenses.steps.base import MatrixStep


class NearestNeighbourMixing(MatrixStep):
    """Replaces each update by the mean of its n - f nearest, itself included; n > 2f.

        u_i <- mean of the n - f updates u_j with the least |u_i - u_j|

    Of two updates that are equally near, the earlier is taken.
    """

    name = "nnm"
    source = "Allouah et al. 2023"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs + sizes.matrix)

    def minimum_inputs(self, outputs: int) -> int:
        return max(outputs, 2 * self.f + 1)

    def on_matrix(
        self, updates: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        count = len(updates) - self.f
        distances = updates.squared_distances().numpy()
        np.fill_diagonal(distances, -1)  # itself before its copies
        ranks = distances.argsort(kind="stable").argsort()
        mixing = torch.from_numpy((ranks < count) / count)
        return updates.mixed(mixing), mixing
