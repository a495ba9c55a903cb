"""The base class of rules whose paper weighs the updates by sample count."""

import torch
from torch import Tensor

from flray.component import Component
from flray.defenses.context import DefenseContext


class WeighsBySamples(Component):
    trust_counts: bool = False
    """Weigh each update by the samples that its client reports, as the paper does. One client that
    claims a large count then outweighs all others, so by default all weigh alike."""

    def client_weights(self, context: DefenseContext) -> Tensor:
        """Each sender's weight, at any scale. A node's weights are its own, and nobody's claim."""
        is_trusted = self.trust_counts or context.node is not None
        return context.samples if is_trusted else torch.ones_like(context.samples)
