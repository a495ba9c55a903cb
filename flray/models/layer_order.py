"""Finds the order in which a model uses its layers, which need not be that of their definition."""

from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from flray.data.dataset import Samples
from flray.models.network import Network
from flray.tasks.base import Task


def layers_in_order(network: Network, task: Task, batch: Samples) -> dict[str, nn.Module]:
    """The modules that themselves hold a part of the network's vector, by their last use.

    One that the loss of this batch never uses comes first.
    """
    tensors, uses, module = {*network.trainable, *network.buffers}, _LastUses(), network.module
    was_training, gpus = module.training, [network.device] * (network.device.type == "cuda")
    x, y = (part.to(network.device, copy=True) for part in batch)
    module.eval()
    with torch.random.fork_rng(gpus), uses:
        task.loss(module(x), y)
    module.train(was_training)
    held = {
        name: [each for each in tensors_of(layer) if each in tensors]
        for name, layer in network.own.named_modules()
    }
    last = {
        name: max(uses.last.get(id(each), -1) for each in own) for name, own in held.items() if own
    }
    return {name: network.own.get_submodule(name) for name in sorted(last, key=last.__getitem__)}


def tensors_of(layer: nn.Module, recurse: bool = False) -> list[Tensor]:
    return [*layer.parameters(recurse), *layer.buffers(recurse)]


class _LastUses(TorchFunctionMode):
    """Numbers the calls that compute something, and notes the last that each tensor went into."""

    def __init__(self) -> None:
        super().__init__()
        self.last: dict[int, int] = {}
        self._calls = count()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result[0] if isinstance(result, tuple) and result else result, Tensor):
            number = next(self._calls)
            for given in (*args, *(kwargs or {}).values()):
                for each in given if isinstance(given, list | tuple) else [given]:
                    self.last[id(each)] = number
        return result
