"""The base class of compression schemes."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from flray.capabilities import promise
from flray.component import Component, Context

Code = Sequence[Any]
"""What a client sends: tensors or NumPy arrays. Their bytes are what `bytes/up` counts."""


@dataclass(kw_only=True)
class CompressionContext(Context):
    """What a client and the server both know. `rng` gives both the same numbers."""

    size: int
    """The values in an update."""
    layers: dict[str, slice]
    """Each trainable parameter's name, and its place in the update."""


class Compression(Component):
    """A code for updates. The server gets only what `decode` makes of it, from attackers too."""

    is_lossless: ClassVar[bool] = promise(False)
    """Every update is sent as it is, so flray need not call it. It is not inherited."""
    is_projection: ClassVar[bool] = promise(False)
    """It draws nothing, and a decoded update survives it unchanged. It is not inherited."""

    error_feedback: bool = True
    """A client keeps what the code has lost of its update, and adds that to its next one."""

    @abstractmethod
    def encode(self, update: Tensor, context: CompressionContext) -> Code:
        """The code for a finite, flat update on the CPU."""

    @abstractmethod
    def decode(self, code: Code, context: CompressionContext) -> Tensor:
        """The flat update that the server takes the code for."""


class NoCompression(Compression):
    """Every value is sent as a float32."""

    name = "none"
    is_lossless = True

    def encode(self, update: Tensor, context: CompressionContext) -> Code:
        return [update]

    def decode(self, code: Code, context: CompressionContext) -> Tensor:
        return code[0]
