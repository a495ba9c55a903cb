"""Backpropagation written out for a stack of linear layers with ReLUs between them.

On a CPU, autograd takes longer over such a model than the arithmetic does. Here each weight
gradient is also added to its momentum by the product that computes it, and is never stored.
"""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from flray.arithmetic.blocks import one_blas_thread
from flray.models.network import Network
from flray.models.scaling import Normalize
from flray.tasks.base import LossGradient


class Layer(NamedTuple):
    weight: Tensor
    transposed: Tensor
    bias: Tensor
    weight_velocity: Tensor
    bias_velocity: Tensor


_ones = lru_cache(torch.ones)


class DenseStack:
    def __init__(
        self, layers: list[Layer], loss: LossGradient, momentum: float, scaling: Normalize | None
    ) -> None:
        self._layers, self._loss, self._momentum, self._scaling = layers, loss, momentum, scaling

    @classmethod
    def of(
        cls, network: Network, loss: LossGradient, velocities: list[Tensor], momentum: float
    ) -> Self | None:
        """The stack, or None unless the network is exactly Flatten, Linear, (ReLU, Linear)..."""
        module, scaling = network.module, next(network.module.children(), None)
        if isinstance(scaling, Normalize):
            _, module = module.children()
        else:
            scaling = None
        kinds = [type(layer) for layer in module.children()]
        depth = len(kinds) // 2
        expected = [nn.Flatten, nn.Linear, *[nn.ReLU, nn.Linear] * (depth - 1)]
        if type(module) is not nn.Sequential or kinds != expected:
            return None
        if len(network.trainable) != 2 * depth:
            return None
        tensors = [tensor.detach() for tensor in network.trainable]
        parts = zip(tensors[::2], tensors[1::2], velocities[::2], velocities[1::2], strict=True)
        layers = [Layer(weight, weight.T, *rest) for weight, *rest in parts]
        return cls(layers, loss, momentum, scaling)

    def accumulate(self, x: Tensor, y: Tensor) -> Tensor:
        """Set velocity = momentum x velocity + the mean loss's gradient, and return the loss."""
        inputs = [(self._scaling.forward(x) if self._scaling else x).flatten(1)]
        for layer in self._layers[:-1]:
            inputs.append(torch.addmm(layer.bias, inputs[-1], layer.transposed).relu_())
        last = self._layers[-1]
        loss, error = self._loss.of_batch(torch.addmm(last.bias, inputs[-1], last.transposed), y)
        count = y.shape[0]
        blend, ones = {"beta": self._momentum, "alpha": 1 / count}, _ones(count)
        for layer in reversed(self._layers):
            layer_input, by_unit = inputs.pop(), error.T
            layer.weight_velocity.addmm_(by_unit, layer_input, **blend)
            layer.bias_velocity.addmv_(by_unit, ones, **blend)
            if inputs:
                error = (error @ layer.weight).mul_(layer_input.sign_())
        return loss

    def gradients(self, x: Tensor, y: Tensor, out: Tensor) -> np.ndarray:
        """For batches stacked along the first axis: each one's gradient in `out`, and its loss.

        NumPy multiplies a stack one matrix at a time, so no batch's bits depend on the others.
        """
        stack, count = y.shape[:2]
        x = self._scaling.forward(x) if self._scaling else x
        inputs = [x.reshape(stack, count, -1).numpy()]
        with one_blas_thread(), np.errstate(all="ignore"):
            for layer in self._layers:
                values = inputs[-1] @ layer.transposed.numpy()
                values += layer.bias.numpy()
                inputs.append(values if layer is self._layers[-1] else np.maximum(values, 0))
            losses, error = self._loss.of_batches(inputs.pop(), y.numpy())
            error /= count
            flat, end = out.numpy(), out.shape[1]
            for layer in reversed(self._layers):
                layer_input, (units, width) = inputs.pop(), layer.weight.shape
                flat[:, end - units : end] = error.sum(axis=1)
                end -= units * (width + 1)
                by_weight = flat[:, end : end + units * width].reshape(stack, units, width)
                np.matmul(error.transpose(0, 2, 1), layer_input, out=by_weight)
                if inputs:
                    error = (error @ layer.weight.numpy()) * (layer_input > 0)
        return losses
