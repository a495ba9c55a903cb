"""FedAttack, which trains on the labels that the model finds least likely."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from flray.attacks.base import Attack, ClientContext
from flray.attacks.tools import count_of


class FedAttack(Attack):
    """At each step, relabels a share of the batch as the class that the model scores lowest.

    The paper's hard sampling is made for recommenders; this is flray's reading for classifiers.
    """

    name = "fedattack"
    source = "Wu et al. 2022"
    needs_classes = True
    revision = 2

    poison: float = Field(1.0, ge=0, le=1)
    """The share of each batch to relabel."""

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, context: ClientContext) -> Tensor:
        logits = model(x)
        count = count_of(self.poison, len(y))  # batches are shuffled, so the first are random
        return cross_entropy(logits, torch.cat([logits[:count].argmin(dim=1), y[count:]]))
