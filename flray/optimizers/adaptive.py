"""Adaptive server optimisers. The moments m and v start at zero, with no bias correction."""

from abc import abstractmethod

from pydantic import Field, PositiveFloat
from torch import Tensor

from flray.algorithms.context import ServerContext
from flray.component import Need, Sizes
from flray.optimizers.base import ServerOptimizer


class AdaptiveOptimizer(ServerOptimizer):
    source = "Reddi et al. 2021"
    default_lr = 0.01  # every weight moves by up to about the rate in a round

    beta1: float = Field(0.9, ge=0, lt=1)
    """m = beta1 m + (1 - beta1) g, for the gradient g."""
    tau: PositiveFloat = 1e-3
    """Added to sqrt(v). The smaller it is, the more the rate adapts."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=3 * sizes.vector)

    @abstractmethod
    def _next_v(self, v: Tensor | float, square: Tensor) -> Tensor: ...

    def direction(self, gradient: Tensor, context: ServerContext) -> Tensor:
        state = self.state
        state["m"] = self.beta1 * state.get("m", 0.0) + (1 - self.beta1) * gradient
        # In float32, one huge update would make v infinite and freeze the model for good.
        state["v"] = self._next_v(state.get("v", 0.0), gradient.double().square())
        return state["m"] / (state["v"].sqrt() + self.tau)


class Adam(AdaptiveOptimizer):
    """FedAdam: moves along m / (sqrt(v) + tau), with v = beta2 v + (1 - beta2) g^2.

    As in the paper, and unlike torch's Adam and Flower's FedAdam, the bias is not corrected.
    """

    name = "adam"

    beta2: float = Field(0.99, ge=0, lt=1)
    """The decay rate of the second moment v."""

    def _next_v(self, v: Tensor | float, square: Tensor) -> Tensor:
        return self.beta2 * v + (1 - self.beta2) * square


class Yogi(Adam):
    """FedYogi: moves along m / (sqrt(v) + tau), with v = v - (1 - beta2) g^2 sign(v - g^2)."""

    name = "yogi"

    def _next_v(self, v: Tensor | float, square: Tensor) -> Tensor:
        return v - (1 - self.beta2) * square * (v - square).sign()


class Adagrad(AdaptiveOptimizer):
    """FedAdagrad: moves along m / (sqrt(v) + tau), with v = v + g^2."""

    name = "adagrad"

    beta1: float = Field(0.0, ge=0, lt=1)
    """m = beta1 m + (1 - beta1) g, for the gradient g."""

    def _next_v(self, v: Tensor | float, square: Tensor) -> Tensor:
        return v + square
