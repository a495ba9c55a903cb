"""Adaptive robust clipping (ARC)."""

from pydantic import NonNegativeInt
from torch import Tensor

from flray.arithmetic.kernels import clip_factors
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.context import DefenseContext
from flray.defenses.steps.base import MatrixStep


class AdaptiveRobustClipping(MatrixStep):
    """Clips the floor(2f (n - f) / n) longest updates to the length of the next longest; n > 2f.

        u_i <- u_i min(1, C / |u_i|), where C is the (floor(2f (n - f) / n) + 1)-th largest norm

    The paper puts it first, as in `steps: [arc, nnm]`. It has no bound to choose.
    """

    name = "arc"
    source = "Allouah et al. 2025"
    mixes = False

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(sizes.matrix)

    def minimum_inputs(self, outputs: int) -> int:
        return max(outputs, 2 * self.f + 1)

    def on_matrix(
        self, updates: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        lengths, count = updates.norms(), len(updates)
        bound = sorted(lengths.tolist(), reverse=True)[2 * self.f * (count - self.f) // count]
        return updates.scaled(clip_factors(lengths, bound)), None
