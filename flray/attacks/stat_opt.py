from pydantic import PositiveFloat
from torch import Tensor

from flray.arithmetic.kernels import norms
from flray.attacks.base import Attack, CraftContext
from flray.attacks.tools import honest_estimate, mean, unit
from flray.component import Need, Sizes


class StatOpt(Attack):
    """All attackers send -gamma sign(mean of the honest updates).

    gamma is flray's choice: it makes the vector `scale` times as long as the honest updates are
    on average. `fang` is the variant that is fitted to a defence.
    """

    name = "stat_opt"
    source = "Fang et al. 2020"
    needs_honest = True
    enough_honest = 1

    scale: PositiveFloat = 3.0
    """The length of the vector, in mean honest norms."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest = honest_estimate(updates, context)
        return -self.scale * float(norms(honest).mean()) * unit(mean(honest).sign())
