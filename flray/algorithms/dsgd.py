from pydantic import Field
from torch import Tensor

from flray.algorithms.base import ClientAlgorithm
from flray.algorithms.context import TrainingContext


class Dsgd(ClientAlgorithm):
    """One gradient a round: a client keeps m = beta m + (1 - beta) gradient, and sends -lr m.

    m starts at zero, and stays as it is while its client is absent. It keeps one vector for every
    client that has taken part.
    """

    name = "dsgd"
    source = "Karimireddy, He and Jaggi 2021"
    requires = {"optimizer": "sgd", "momentum": 0.0, "steps": 1}
    revision = 2

    beta: float = Field(0.9, ge=0, lt=1)
    """The client's momentum. 0 sends the plain gradient, and keeps nothing."""

    @property
    def dsgd_beta(self) -> float:  # type: ignore[override]
        return self.beta

    def train(self, context: TrainingContext) -> Tensor:
        momentum = context.gradient() * (1 - self.beta)
        if "momentum" in context.state:
            momentum += context.state["momentum"] * self.beta
        if self.beta:
            context.state["momentum"] = momentum
        return momentum * -context.lr
