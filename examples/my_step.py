"""A step before any rule, with a state for each client."""

import torch
from pydantic import Field

import flray


class Smooth(flray.Step):
    """Replaces each update by its sender's running mean, which leaves less noise to hide in."""

    stateful = True
    tracks_clients = True

    beta: float = Field(0.5, ge=0, lt=1)

    def memory_needed(self, sizes: flray.Sizes) -> flray.Need:
        return flray.Need(working=sizes.matrix, kept=sizes.clients * sizes.vector)

    def transform(self, updates: torch.Tensor, context: flray.DefenseContext) -> torch.Tensor:
        for client, update in zip(context.clients, updates.cpu(), strict=True):
            self.state[client] = update.lerp(self.state.get(client, update), self.beta)
        return torch.stack([self.state[client] for client in context.clients])
