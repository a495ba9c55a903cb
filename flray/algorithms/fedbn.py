import re
from collections.abc import Iterable

from torch import nn

from flray.algorithms.base import ClientAlgorithm


class FedBn(ClientAlgorithm):
    """The normalisation layers stay with each client, with their statistics, and are never sent.

    Those are batch, instance, group, layer and RMS norms. Without any it is `local_sgd`.
    """

    name = "fedbn"
    source = "Li et al. 2021"

    def kept_layers(self, layers: dict[str, nn.Module]) -> Iterable[str]:
        return [name for name, layer in layers.items() if _normalises(layer)]


def _normalises(layer: nn.Module) -> bool:
    """By name, since other libraries' norms derive from none of torch's, and an exported model's
    layers have lost their classes."""
    is_named = any(re.search("Norm(?![a-z])", kind.__name__) for kind in type(layer).__mro__)
    return is_named or hasattr(layer, "running_mean")
