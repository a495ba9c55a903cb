"""A little is enough (ALIE), which hides a small bias within the honest updates' variance."""

from math import sqrt
from statistics import NormalDist
from typing import Literal

from torch import Tensor

from flray.attacks.base import Attack, CraftContext
from flray.attacks.line import AutoWord, SearchWord, doublings, most_distant, strongest
from flray.attacks.tools import honest_estimate, length, mean, spread
from flray.component import Need, Sizes

AUTHORS_Z = 1.5


def largest_z(participants: int, attackers: int) -> float:
    # Attackers who are a majority need no supporter, and z would be infinite: keep one.
    supporters = max(participants // 2 + 1 - attackers, 1)
    return NormalDist().inv_cdf(max((participants - supporters) / participants, 0.5))


class Alie(Attack):
    """A little is enough: all attackers send the honest mean + z standard deviations.

    The mean and the standard deviation are those of each coordinate of the honest updates. Its
    harm is a small bias that adds up, so it shows in long runs of noisy gradients.
    """

    name = "alie"
    source = "Baruch, Baruch and Goldberg 2019"
    needs_honest = True
    enough_honest = 2
    revision = 2

    z: float | AutoWord | SearchWord | None = "auto"
    """In each round `auto` tries the authors' 1.5, and its halves and doubles from 0.09 to 192,
    against a copy of the defence, and takes the one that moves the result most. A number may have
    either sign: some libraries use 1.5 on gradients, which is -1.5 on updates. `search` is ByzFL's:
    of 20 values of that sign, the one whose result lies farthest from the honest mean. null is the
    paper's formula: m attackers among n clients need s = floor(n/2 + 1) - m honest ones on their
    side, and z is the normal quantile of (n - s) / n, which is 0.25 for n = 10 and m = 2."""
    deviation: Literal["sample", "population"] = "sample"
    """`population` divides the squares by their count, not by one less, as the authors do."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix * isinstance(self.z, str))

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest = honest_estimate(updates, context, at_least=2)
        centre = mean(honest)
        deviation, z = spread(honest, centre), self.z
        if self.deviation == "population":
            deviation *= sqrt(1 - 1 / len(honest))
        if z == "auto":
            line = context.line(centre, deviation)
            z = strongest(line, doublings(AUTHORS_Z, 4, 7), len(updates), AUTHORS_Z)
        elif z == "search":
            z = -most_distant(context.line(centre, -deviation), length(centre))
        elif z is None:
            z = largest_z(context.participants, len(updates))
        context.log("z", z)
        return centre + z * deviation
