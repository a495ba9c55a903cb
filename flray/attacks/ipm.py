import torch
from pydantic import PositiveFloat
from torch import Tensor

from flray.attacks.base import Attack, CraftContext
from flray.attacks.line import Search, most_distant
from flray.attacks.tools import honest_estimate, length, mean
from flray.component import Need, Sizes


class Ipm(Attack):
    """Inner product manipulation: all attackers send -`epsilon` x the mean honest update."""

    name = "ipm"
    source = "Xie, Koyejo and Gupta 2019"
    needs_honest = True
    enough_honest = 1

    epsilon: PositiveFloat | Search = 0.1
    """A small value gets chosen by Krum. One above honest / attackers reverses a plain mean.
    `search` tries 20 values in each round against a copy of the defence, and takes the one whose
    result lies farthest from the honest mean."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix * (self.epsilon == "search"))

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        centre, epsilon = mean(honest_estimate(updates, context)), self.epsilon
        if isinstance(epsilon, str):
            epsilon = most_distant(context.line(torch.zeros_like(centre), -centre), length(centre))
            context.log("epsilon", epsilon)
        return -epsilon * centre
