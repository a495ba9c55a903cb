from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from flray.component import Need, Sizes
from flray.defenses.context import DefenseContext
from flray.defenses.kernels import add_noise, clip_factors, norms, scale_rows
from flray.defenses.steps.base import Mixed, Step


class Clipping(Step):
    """Replaces each update by u / max(1, |u| / bound), and can add noise to the rule's result.

    With noise this is the paper's weak differential privacy, which guarantees no privacy.
    """

    name = "clipping"
    source = "Sun et al. 2019"

    bound: PositiveFloat | None = None
    """By default, the round's median norm."""
    noise: NonNegativeFloat = 0.0
    """The standard deviation of the Gaussian noise on each coordinate of the result."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(sizes.matrix)

    def transform(self, updates: Tensor, context: DefenseContext) -> Mixed:
        lengths = norms(updates)
        return Mixed(
            scale_rows(updates, clip_factors(lengths, self.bound or lengths.quantile(0.5)))
        )

    def finish(self, update: Tensor, context: DefenseContext) -> Tensor:
        return add_noise(update, self.noise, context.rng)
