from pydantic import PositiveFloat
from torch import Tensor

from flray.attacks.base import Attack, CraftContext
from flray.attacks.tools import honest_estimate, mean
from flray.component import Need, Sizes


class Ipm(Attack):
    """Inner product manipulation: all attackers send -`epsilon` x the mean honest update."""

    name = "ipm"
    source = "Xie, Koyejo and Gupta 2019"
    needs_honest = True

    epsilon: PositiveFloat = 0.1
    """A small value gets chosen by Krum. One above honest / attackers reverses a plain mean."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        return -self.epsilon * mean(honest_estimate(updates, context))
