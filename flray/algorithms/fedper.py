from collections.abc import Iterable

from pydantic import NonNegativeInt
from torch import nn

from flray.algorithms.base import ClientAlgorithm


class FedPer(ClientAlgorithm):
    """The model's last layers stay with each client, and are never sent.

    A layer is a module with trainable parameters of its own. The last is the one that is used last.
    """

    name = "fedper"
    source = "Arivazhagan et al. 2019"

    layers: NonNegativeInt = 1
    """How many stay. 0 is `local_sgd`."""

    def kept_layers(self, layers: dict[str, nn.Module]) -> Iterable[str]:
        trained = [
            name
            for name, layer in layers.items()
            if any(weights.requires_grad for weights in layer.parameters(recurse=False))
        ]
        return trained[::-1][: self.layers]
