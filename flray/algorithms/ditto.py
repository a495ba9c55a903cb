from typing import Any

from torch import Tensor

from flray.algorithms.base import ClientAlgorithm
from flray.algorithms.context import TrainingContext
from flray.component import Decay


class Ditto(ClientAlgorithm):
    """Each client also trains a personal model v, on its loss plus (mu / 2) |v - g|^2, and uses it.

    The global model g trains as under `local_sgd`. v starts as the cell's first model, and trains
    on the same batches whenever its client takes part. It keeps one vector for every such client.
    """

    name = "ditto"
    source = "Li et al. 2021"

    mu: Decay = 0.1
    """The strength of the pull towards the global model. At 0 each client trains alone."""

    def train(self, context: TrainingContext) -> Tensor:
        def pull(gradient: Tensor) -> Tensor:
            return gradient.add_(context.network.parameters - context.model, alpha=self.mu)

        own = context.state.get("model")
        context.state["model"] = context.fit_own(own, pull if self.mu else None)
        return context.fit()

    def own_model(self, model: Tensor, state: dict[str, Any]) -> Tensor:
        return state.get("model", model)
