import torch
from pydantic import Field
from torch import Tensor

from flray.algorithms.base import ClientAlgorithm
from flray.algorithms.context import TrainingContext
from flray.component import Memory


class Dsgd(ClientAlgorithm):
    """One gradient a round: a client keeps m = beta m + (1 - beta) gradient, and sends -lr m.

    m starts at zero, and stays as it is while its client is absent. It keeps one vector for every
    client that has taken part.
    """

    name = "dsgd"
    source = "Karimireddy, He and Jaggi 2021"
    requires = {"optimizer": "sgd", "momentum": 0.0, "steps": 1}
    needs_one_gradient = True

    beta: float = Field(0.9, ge=0, lt=1)
    """The client's momentum. 0 sends the plain gradient, and keeps nothing."""

    def train(self, context: TrainingContext) -> Tensor:
        update, own = self.from_gradient(context.gradient(), context.state, context.lr)
        context.state.update(own)
        return update

    def from_gradient(self, gradient: Tensor, own: Memory, lr: float) -> tuple[Tensor, Memory]:
        if "momentum" in own:
            momentum = own["momentum"].lerp(gradient, 1 - self.beta)
        else:
            momentum = gradient * (1 - self.beta)
        return torch.mul(momentum, -lr, out=gradient), {"momentum": momentum} if self.beta else {}
