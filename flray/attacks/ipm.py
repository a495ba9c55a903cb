"""Inner product manipulation (IPM)."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from flray.attacks.base import Attack, CraftContext
from flray.attacks.line import AutoWord, SearchWord, doublings, most_distant, strongest
from flray.attacks.tools import honest_estimate, length, mean
from flray.component import Need, Sizes

PUBLISHED = 0.1
# It skips 0.1 to 1: Krum takes those values in one round, and drops them once the model is worse.
TRIED = (PUBLISHED / 10, PUBLISHED, *doublings(1, 0, 8))


class Ipm(Attack):
    """Inner product manipulation: all attackers send -`epsilon` x the mean honest update."""

    name = "ipm"
    source = "Xie, Koyejo and Gupta 2019"
    needs_honest = True
    enough_honest = 1
    revision = 2

    epsilon: PositiveFloat | AutoWord | SearchWord = "auto"
    """A small value, such as the paper's 0.1, gets chosen by Krum. One above honest / attackers
    reverses a plain mean. In each round `auto` tries 0.01, 0.1, and 1, 2, 4 up to 256 against a
    copy of the defence, and takes the one that turns the result most against the honest mean.
    `search` is ByzFL's: of 20 values, the one whose result lies farthest from that mean."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix * isinstance(self.epsilon, str))

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        centre, epsilon = mean(honest_estimate(updates, context)), self.epsilon
        if isinstance(epsilon, str):
            line = context.line(torch.zeros_like(centre), -centre)
            if epsilon == "search":
                epsilon = most_distant(line, length(centre))
            else:
                epsilon = strongest(line, TRIED, len(updates), PUBLISHED)
            context.log("epsilon", epsilon)
        return -epsilon * centre
