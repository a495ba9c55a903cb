"""The base class of tasks."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from flray.capabilities import promise
from flray.component import Component


class Task(Component):
    """Says what a model's output means, and how it is trained and scored against the labels."""

    is_cross_entropy: ClassVar[bool] = promise(False)
    """`loss` is the plain cross-entropy of logits, whose gradient flray can compute by hand."""
    static: ClassVar[bool] = promise(False)
    """`loss` draws no random numbers and never branches on its data, so flray may replay it as a
    CUDA graph."""

    @abstractmethod
    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        """The mean loss of a batch, from the model's output and the labels."""
