import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext
from flray.defenses.kernels import clip_factors, combine, norms


class CenteredClipping(Rule):
    """The last round's result v plus the plain mean of each u - v, clipped to `radius`.

    v starts at zero. This is the paper's aggregator alone, without its momentum across rounds on
    the clients.
    """

    name = "centered_clipping"
    source = "Karimireddy et al. 2021"
    stateful = True

    radius: PositiveFloat | None = None
    """By default the median distance from v, which is flray's choice: the paper's 100 is for
    gradients, and would clip no update of usual size."""
    iterations: PositiveInt = 1
    """How often to clip and move v in a round."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=sizes.vector)

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        centre = self.state.get("centre", torch.zeros(updates.shape[1])).to(updates)
        for _ in range(self.iterations):
            distances = norms(updates, centre)
            weights = clip_factors(distances, self.radius or distances.quantile(0.5)) / len(updates)
            centre = combine(updates, weights) + (1 - float(weights.sum())) * centre
        self.state["centre"] = centre.to("cpu", copy=True)
        return Aggregate(centre, weights)
