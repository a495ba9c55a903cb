"""A server optimiser: momentum that looks one round ahead."""

import torch
from pydantic import Field

import flray


class Nesterov(flray.ServerOptimizer):
    """Moves along gradient + beta v, where v = beta v + gradient."""

    beta: float = Field(0.5, ge=0, lt=1)

    def direction(self, gradient: torch.Tensor, context: flray.ServerContext) -> torch.Tensor:
        velocity = self.state["velocity"] = self.beta * self.state.get("velocity", 0) + gradient
        context.log("speed", velocity.norm())
        return gradient + self.beta * velocity
