from pydantic import PositiveFloat, PositiveInt

from flray.arithmetic.kernels import clip_factors
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule
from flray.defenses.context import DefenseContext


class CenteredClipping(MatrixRule):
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

    def on_matrix(self, rows: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        centre = rows.zeros()
        centre = self.state.get("centre", centre).to(centre)
        for _ in range(self.iterations):
            distances = rows.norms(centre)
            weights = clip_factors(distances, self.radius or distances.quantile(0.5)) / len(rows)
            centre = rows.mixed(weights).vector() + (1 - float(weights.sum())) * centre
        self.state["centre"] = centre.to("cpu", copy=True)
        return LazyAggregate(UpdateMatrix(centre[None]), weights)
