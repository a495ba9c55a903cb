"""Norm clipping as a step, with optional noise on the result."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from flray.arithmetic.kernels import clip_factors, middle
from flray.arithmetic.matrix import UpdateMatrix
from flray.capabilities import defining
from flray.component import Need, Sizes
from flray.defenses.context import DefenseContext
from flray.defenses.draws import add_noise
from flray.defenses.steps.base import MatrixStep


class Clipping(MatrixStep):
    """Clips each update to the norm `bound`, and can add noise to the rule's result.

        u_i <- u_i / max(1, |u_i| / bound)
        result <- result + N(0, noise^2)

    With noise this is the paper's weak differential privacy, which guarantees no privacy.
    """

    name = "clipping"
    source = "Sun et al. 2019"
    mixes = False
    defines_finish = defining("finish")  # in a subclass

    bound: PositiveFloat | None = None
    """By default, the round's median norm."""
    noise: NonNegativeFloat = 0.0
    """The standard deviation of the Gaussian noise on each coordinate of the result."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(sizes.matrix)

    def on_matrix(
        self, updates: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        lengths = updates.norms()
        return updates.scaled(clip_factors(lengths, self.bound or middle(lengths))), None

    def finish(self, update: Tensor, context: DefenseContext) -> Tensor:
        return add_noise(update, self.noise, context)

    @property
    def changes_result(self) -> bool:
        return bool(self.noise) or self.defines_finish
