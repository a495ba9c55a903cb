"""A torch module whose weights are views of one flat float32 vector."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from flray.data.dataset import Dataset
from flray.errors import InputError
from flray.models.adapting import adapt, frozen_buffers, is_exported
from flray.models.base import Model
from flray.models.scaling import FLOAT64_BUFFERS, FromUnits, Normalize, Standardize, Widen
from flray.tasks.base import Task

CPU = torch.device("cpu")


class Network:
    """`vector` holds the trainable `parameters` first, then the float buffers (BatchNorm's).

    Frozen weights are not in it: every process builds them from the seed. Nor are the layers that
    stay with each client, which only a `SharedPart` has.
    """

    kept: tuple[str, ...] = ()
    """The names of the tensors that stay with each client."""
    sent = slice(None)
    """The place of `parameters` among those of `whole`."""

    def __init__(self, module: nn.Module, device: torch.device = CPU) -> None:
        self.module = self.own = module.to(device)
        """`own` is the module as its model built it."""
        saved, frozen = module.state_dict(), frozen_buffers(module)
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if tensor.is_floating_point() and not name.endswith(FLOAT64_BUFFERS):
                tensor.data = tensor.data.float()
        self.device = device
        named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if not named:
            raise InputError("has no trainable parameters.", "model")
        buffers = [
            buffer
            for name, buffer in module.named_buffers()
            if name in saved and buffer not in frozen
        ]
        self._counters = [buffer for buffer in buffers if not buffer.is_floating_point()]
        self._first_counts = [counter.clone() for counter in self._counters]
        self.lay_out(named, [buffer for buffer in buffers if buffer.is_floating_point()])

    @property
    def whole(self) -> "Network":
        """The network with all that trains, whether it is sent or not."""
        return self

    def lay_out(self, named: Mapping[str, Tensor], buffers: list[Tensor]) -> None:
        """Moves these parameters and buffers into a new vector, in this order."""
        self.trainable, self.buffers = list(named.values()), buffers
        ends = accumulate(p.numel() for p in self.trainable)
        self.layers = {
            name: slice(end - p.numel(), end)
            for (name, p), end in zip(named.items(), ends, strict=True)
        }
        tensors = self.trainable + buffers
        self.vector = torch.empty(sum(tensor.numel() for tensor in tensors), device=self.device)
        self.parameters = self.vector[: sum(p.numel() for p in self.trainable)]
        for tensor, view in zip(tensors, _views(self.vector, tensors), strict=True):
            tensor.data = view.copy_(tensor.detach())

    def split(self, flat: Tensor) -> list[Tensor]:
        """Views of a vector laid out as `parameters`, one for each trainable tensor."""
        return _views(flat, self.trainable)

    def load(self, vector: Tensor) -> None:
        """Take these weights, and reset the counters that an earlier client has advanced."""
        self.vector.copy_(vector)
        for counter, first in zip(self._counters, self._first_counts, strict=True):
            counter.copy_(first)

    def load_as(self, vector: Tensor, kept: Tensor | None) -> None:
        """`load`, with a client's `kept_values`, or with the first ones for None.

        Every later `load` goes back to those values.
        """
        self.load(vector)

    def kept_values(self) -> Tensor:
        """A copy, on the CPU, of the tensors that stay with a client."""
        return torch.empty(0)


def _views(flat: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in like])
    return [
        piece.as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride())
        for piece, tensor in zip(pieces, like, strict=True)
    ]


def build_network(
    model: Model, task: Task, dataset: Dataset, rng: np.random.Generator, device: torch.device = CPU
) -> Network:
    """The model for this task and data, with first weights that depend on `rng` alone."""
    with torch.random.fork_rng(devices=[]):
        seed_torch(rng, CPU)
        own = model.build(dataset.shape)
        if not isinstance(own, nn.Module):
            raise InputError(f"{model.title}.build must return a torch.nn.Module.", "model")
        module = _with_scaling(own, dataset)
        if not model.is_built_in:
            example = dataset.train(CPU).take(slice(2)).x.clone()
            adapt(module, example, task, dataset.shape.outputs)
    if model.static:
        for parameter in module.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
    network = Network(module, device)
    network.own = own
    return network


def _with_scaling(module: nn.Module, dataset: Dataset) -> nn.Module:
    """The module with a layer in front that scales its inputs, unless it was saved with one."""
    saved = (layer for layer in module.modules() if is_exported(layer))
    inside = {name.rpartition(".")[2] for layer in saved for name, _ in layer.named_buffers()}
    if dataset.units and "float64_mean" in inside:
        module = nn.Sequential(module, FromUnits(dataset.units))
    if dataset.shift and FLOAT64_BUFFERS[0] in inside:
        return nn.Sequential(Widen(dataset.shift), module)
    if len(dataset.shape.sample) == 1 and not dataset.is_as_saved and "spread" not in inside:
        return nn.Sequential(Standardize(*dataset.feature_moments), module)
    if dataset.normalized and "spread" not in inside:
        return nn.Sequential(Normalize(*dataset.channel_moments), module)
    return module


def seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    """Tie torch's own draws (initialisation, dropout) to one of flray's streams."""
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
