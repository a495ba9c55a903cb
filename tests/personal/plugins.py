"""Personal algorithms and models as users write them."""

import torch
from torch import nn

import flray


class Keeps(flray.ClientAlgorithm):
    names: list[str]

    def kept_layers(self, layers):
        return self.names


class HeadFirst(nn.Module):
    def __init__(self, data):
        super().__init__()
        self.head = nn.Linear(8, data.classes)
        self.norm = nn.BatchNorm1d(8)
        self.body = nn.Sequential(nn.Flatten(), nn.LazyLinear(8), nn.LayerNorm(8))

    def forward(self, x):
        return self.head(self.norm(self.body(x)).relu())


class Backwards(flray.Model):
    """Defines its layers in the reverse of their order, and has two kinds of norm."""

    def build(self, data):
        return HeadFirst(data)


class Mixture(flray.ClientAlgorithm):
    """A client uses the mean of the global model and of one that it trains alone."""

    def train(self, context):
        update = context.fit()
        context.state["own"] = context.fit_own(context.state.get("own"))
        return update

    def own_model(self, model, state):
        return model.add_(state.get("own", model.clone())).div_(2)


class Forgets(flray.ClientAlgorithm):
    def train(self, context):
        return context.fit_own(None)


class Misfit(flray.ClientAlgorithm):
    def own_model(self, model, state):
        return torch.zeros(3)
