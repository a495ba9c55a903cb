"""The base class of server optimisers."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from flray.algorithms.context import ServerContext
from flray.capabilities import promise
from flray.component import Component


class ServerOptimizer(Component):
    """Treats the negative of the defence's result as a gradient, and remembers in `self.state`.

    BatchNorm's buffers bypass it, and it is not called in a skipped round.
    """

    default_lr: ClassVar[float] = 1.0
    """`server.lr`, where the config leaves it out."""
    is_plain_sgd: ClassVar[bool] = promise(False)
    """`direction` returns the gradient unchanged. It is not inherited."""

    @abstractmethod
    def direction(self, gradient: Tensor, context: ServerContext) -> Tensor:
        """The parameters move by -`server.lr` times this. `gradient` includes weight decay."""
