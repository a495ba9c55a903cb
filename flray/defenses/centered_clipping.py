"""Centered clipping, which clips the updates around the last round's result."""

from pydantic import PositiveFloat, PositiveInt

from flray.arithmetic.kernels import clip_factors, middle
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext


class CenteredClipping(MatrixRule):
    """The last round's result v, moved by the mean of the updates' clipped differences from it.

        v <- v + mean of (u_i - v) min(1, radius / |u_i - v|)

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

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        centre = updates.zeros()
        centre = self.state.get("centre", centre).to(centre)
        for _ in range(self.iterations):
            distances = updates.norms(centre)
            weights = clip_factors(distances, self.radius or middle(distances)) / len(updates)
            centre = updates.mixed(weights).vector() + (1 - float(weights.sum())) * centre
        self.state["centre"] = centre.to("cpu", copy=True)
        return LazyAggregate(UpdateMatrix(centre[None]), weights)
