"""An attack that searches for its strength against a copy of the defence."""

from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor

from flray.arithmetic.kernels import norms
from flray.attacks.base import Attack, CraftContext
from flray.attacks.line import gain
from flray.attacks.tools import Direction, honest_estimate, mean, perturbation
from flray.component import Need, Sizes

FIRST_TRIES = 6
RATIO = 4.0


class Adaptive(Attack):
    """Each round, searches for the strength that moves a copy of the defence in use the most.

    All send mean + gamma p, as in the paper's attack on a known rule. The search is flray's own:
    it tries six strengths, each 4 times the last, and then bisects above the best. A try scores
    how far the defence's result lies along p; one in which every attacker is left out, or
    that an audit would discard, scores least. Of equal tries the weakest wins. The score looks one
    round ahead, so it does not foresee what a defence with a memory will do later.
    """

    name = "adaptive"
    source = "after Shejwalkar and Houmansadr 2021"
    needs_honest = True
    enough_honest = 2

    direction: Direction = "unit"
    """p: against the honest mean (`unit`), against its signs (`sign`), or along each coordinate's
    standard deviation (`std`)."""
    limit: PositiveFloat = 64.0
    """The greatest strength. A strength is gamma |p| in mean honest norms."""
    refinements: NonNegativeInt = 4
    """The steps of bisection. Each runs the defence once, as each of the first six tries does."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix)

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest = honest_estimate(updates, context, at_least=2)
        centre = mean(honest)
        push = float(norms(honest).mean()) * perturbation(self.direction, honest, centre)
        line = context.line(centre, push)

        def score(strength: float) -> float:
            return gain(line(strength), len(updates))

        strengths = [self.limit / RATIO**power for power in reversed(range(FIRST_TRIES))]
        scores = {strength: score(strength) for strength in strengths}
        best, ratio = max(scores, key=scores.__getitem__), RATIO
        for _ in range(self.refinements if best < self.limit else 0):
            ratio **= 0.5
            if (found := score(best * ratio)) > scores[best]:
                best *= ratio
                scores[best] = found
        context.log("strength", best)
        return centre + best * push
