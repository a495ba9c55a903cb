"""Two personal algorithms: one keeps layers, and one gives each client a second model."""

from torch import Tensor, nn

import flray


class LgFedAvg(flray.ClientAlgorithm):
    """Only the last layer is shared (Liang et al. 2020)."""

    def kept_layers(self, layers: dict[str, nn.Module]) -> list[str]:
        return list(layers)[:-1]


class Blend(flray.ClientAlgorithm):
    """A client uses a mix of the global model and its own, which it trains from that mix."""

    share: float = 0.5

    def train(self, context: flray.TrainingContext) -> Tensor:
        start = self.own_model(context.network.vector, context.state)
        context.state["own"] = context.fit_own(start)
        return context.fit()

    def own_model(self, model: Tensor, state: dict[str, Tensor]) -> Tensor:
        return model.lerp(state.get("own", model), self.share)
