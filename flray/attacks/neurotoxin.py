from pydantic import Field
from torch import Tensor

from flray.attacks.badnets import BadNets
from flray.attacks.base import ClientContext
from flray.attacks.tools import count_of
from flray.component import Need, Sizes


class Neurotoxin(BadNets):
    """The badnets backdoor, kept off the weights that honest training moves most, so that it lasts.

    At each step the gradient is zeroed on the coordinates with the largest magnitude in the last
    change of the global model, taken over all layers together. Before the model has changed
    there is no mask. The update's norm is not bounded.
    """

    name = "neurotoxin"
    source = "Zhang et al. 2022"

    mask: float = Field(0.05, ge=0, lt=1)
    """The share of the coordinates to keep off."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=int(2 * self.mask * sizes.vector) + 8)

    def observe(self, step: Tensor) -> None:
        if step.any():  # a skipped round says nothing of where honest clients train
            self.state["masked"] = step.abs().topk(count_of(self.mask, len(step))).indices

    def adjust_gradient(self, gradient: Tensor, context: ClientContext) -> Tensor:
        if "masked" not in self.state:
            return gradient
        return gradient.index_fill(0, self.state["masked"].to(gradient.device), 0)
