"""A torch module whose weights are views of one flat float32 vector."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from flray.data.dataset import Dataset
from flray.errors import InputError
from flray.models.base import Model

CPU = torch.device("cpu")


class Network:
    """`vector` holds the trainable `parameters` first, then the float buffers (BatchNorm's)."""

    def __init__(self, module: nn.Module, device: torch.device = CPU) -> None:
        self.module = module.to(device, torch.float32)
        self.device = device
        named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.trainable: list[Tensor] = list(named.values())
        ends = accumulate(p.numel() for p in self.trainable)
        self.layers = {
            name: slice(end - p.numel(), end)
            for (name, p), end in zip(named.items(), ends, strict=True)
        }
        if not self.trainable:
            raise InputError("has no trainable parameters.", "model")
        saved = module.state_dict()
        buffers = [buffer for name, buffer in module.named_buffers() if name in saved]
        self._counters = [buffer for buffer in buffers if not buffer.is_floating_point()]
        self._first_counts = [counter.clone() for counter in self._counters]
        tensors = self.trainable + [buffer for buffer in buffers if buffer.is_floating_point()]
        self.vector = torch.empty(sum(tensor.numel() for tensor in tensors), device=device)
        self.parameters = self.vector[: sum(p.numel() for p in self.trainable)]
        for tensor, view in zip(tensors, _views(self.vector, tensors), strict=True):
            tensor.data = view.copy_(tensor.detach())

    def split(self, flat: Tensor) -> list[Tensor]:
        """Views of a vector laid out as `parameters`, one for each trainable tensor."""
        return _views(flat, self.trainable)

    def load(self, vector: Tensor) -> None:
        """Take these weights, leaving nothing of whoever used the network before."""
        self.vector.copy_(vector)
        for counter, first in zip(self._counters, self._first_counts, strict=True):
            counter.copy_(first)


def _views(flat: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in like])
    return [
        piece.as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride())
        for piece, tensor in zip(pieces, like, strict=True)
    ]


class Standardize(nn.Module):
    """Scales a table's columns inside the model, so that the saved model takes raw rows."""

    mean: Tensor
    spread: Tensor

    def __init__(self, mean: np.ndarray, spread: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("spread", torch.tensor(spread, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.spread


def build_network(
    model: Model, dataset: Dataset, rng: np.random.Generator, device: torch.device = CPU
) -> Network:
    """`model` fitted to `dataset`, with first weights that depend on `rng` alone."""
    with torch.random.fork_rng(devices=[]):
        seed_torch(rng, CPU)
        module = model.build(dataset.shape)
    if not isinstance(module, nn.Module):
        raise InputError(f"{model.title}.build must return a torch.nn.Module.", "model")
    if len(dataset.shape.sample) == 1:
        module = nn.Sequential(Standardize(*dataset.feature_moments), module)
    if model.static:
        for parameter in module.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return Network(module, device)


def seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    """Tie torch's own draws (initialisation, dropout) to one of flray's streams."""
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
