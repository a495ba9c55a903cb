from torch import Tensor

from flray.algorithms.base import ClientAlgorithm
from flray.algorithms.context import TrainingContext
from flray.component import Decay


class FedProx(ClientAlgorithm):
    """Adds mu (w - g) to each gradient, which holds a client's model w near the global model g."""

    name = "fedprox"
    source = "Li et al. 2020"

    mu: Decay = 0.01
    """The strength of the pull. 0 is `local_sgd`."""

    def train(self, context: TrainingContext) -> Tensor:
        def pull(gradient: Tensor) -> Tensor:
            return gradient.add_(context.network.parameters - context.model, alpha=self.mu)

        return context.fit(pull if self.mu else None)
