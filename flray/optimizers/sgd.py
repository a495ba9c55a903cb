"""Server SGD, plain and with momentum."""

from pydantic import Field
from torch import Tensor

from flray.algorithms.context import ServerContext
from flray.component import Need, Sizes
from flray.optimizers.base import ServerOptimizer


class Sgd(ServerOptimizer):
    """Adds `server.lr` times the defence's result to the model."""

    name = "sgd"
    is_plain_sgd = True

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def direction(self, gradient: Tensor, context: ServerContext) -> Tensor:
        return gradient


class Momentum(ServerOptimizer):
    """FedAvgM: moves along v = beta v + gradient, from zero, as torch's SGD does."""

    name = "momentum"
    source = "Hsu, Qi and Brown 2019"

    beta: float = Field(0.9, ge=0, lt=1)
    """The momentum: the factor by which v decays in each round."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=sizes.vector)

    def direction(self, gradient: Tensor, context: ServerContext) -> Tensor:
        self.state["velocity"] = self.beta * self.state.get("velocity", 0) + gradient
        return self.state["velocity"]
