"""Two training algorithms: one with a half on each side, and one that keeps a state per client."""

import torch
from pydantic import Field

import flray


class FedNova(flray.ClientAlgorithm):
    """Clients send their change per step, so more steps give no more say (Wang et al. 2020)."""

    requires = {"optimizer": "sgd", "momentum": 0.0}

    def train(self, context: flray.TrainingContext) -> torch.Tensor:
        return context.fit() / context.steps

    def finish_round(self, update: torch.Tensor, context: flray.ServerContext) -> torch.Tensor:
        return update * float(context.weights @ context.steps)


class TopK(flray.ClientAlgorithm):
    """Sends only the largest values of each update, and adds the rest to the client's next one."""

    share: float = Field(0.1, gt=0, le=1)

    def train(self, context: flray.TrainingContext) -> torch.Tensor:
        update = context.fit() + context.state.get("unsent", 0)
        largest = update.abs().topk(max(int(self.share * len(update)), 1)).indices
        context.state["unsent"] = update.index_fill(0, largest, 0)
        return update - context.state["unsent"]
