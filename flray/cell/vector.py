"""Where a model's tensors lie in the flat vector that clients and server exchange."""

from dataclasses import dataclass
from typing import Self

from flray.models.network import Network


@dataclass(frozen=True)
class VectorLayout:
    parameters: int
    """How many trainable values there are. They come first, and the buffers follow."""
    layers: dict[str, slice]
    shapes: dict[str, tuple[int, ...]]
    strides: dict[str, tuple[int, ...]]
    buffers: dict[str, slice]
    """The place of each buffer that is sent, counted from the first buffer."""
    kept: tuple[str, ...] = ()
    """The names of the tensors that stay with each client, and so have no place in it."""

    @classmethod
    def of(cls, network: Network) -> Self:
        count, sent = len(network.parameters), set(network.buffers)
        first = int(network.vector.storage_offset()) + count
        named = dict(zip(network.layers, network.trainable, strict=True))
        shapes = {name: tuple(weight.shape) for name, weight in named.items()}
        strides = {name: weight.stride() for name, weight in named.items()}
        buffers = {
            name: slice(start := int(buffer.storage_offset()) - first, start + buffer.numel())
            for name, buffer in network.module.named_buffers()
            if buffer.numel() and buffer in sent
        }
        return cls(count, network.layers, shapes, strides, buffers, network.kept)

    @property
    def variances(self) -> tuple[slice, ...]:
        """The places of BatchNorm's running variances among the buffers."""
        return tuple(at for name, at in self.buffers.items() if name.endswith("running_var"))
