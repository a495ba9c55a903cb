"""The static optimisation attack (STAT-OPT), against the signs of the honest mean."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from flray.arithmetic.kernels import norms
from flray.attacks.base import Attack, CraftContext
from flray.attacks.line import AutoWord, doublings, strongest
from flray.attacks.tools import honest_estimate, mean, unit
from flray.component import Need, Sizes

USUAL = 3.0


class StatOpt(Attack):
    """All attackers send -gamma sign(mean of the honest updates).

    gamma is flray's choice: it makes the vector `scale` times as long as the honest updates are
    on average. `fang` has the forms that the paper fits to single rules.
    """

    name = "stat_opt"
    source = "Fang et al. 2020"
    needs_honest = True
    enough_honest = 1
    revision = 2

    scale: PositiveFloat | AutoWord = "auto"
    """The length of the vector, in mean honest norms. In each round `auto` tries 3, and its halves
    and doubles from 0.09 to 192, against a copy of the defence, and takes the one that moves the
    result most."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix * (self.scale == "auto"))

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest, scale = honest_estimate(updates, context), self.scale
        norm, direction = float(norms(honest).mean()), unit(mean(honest).sign())
        if isinstance(scale, str):
            line = context.line(torch.zeros_like(direction), -norm * direction)
            scale = strongest(line, doublings(USUAL, 5, 6), len(updates), USUAL)
            context.log("scale", scale)
        return -scale * norm * direction
