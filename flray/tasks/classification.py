"""Classification: one class for each sample, learnt by cross-entropy."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from flray.tasks.base import Task


class Classification(Task):
    """One class for each sample, learnt by cross-entropy and scored by accuracy."""

    name = "classification"
    is_cross_entropy = static = True

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(output, y)
