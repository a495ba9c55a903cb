"""Takes optimiser steps on a network's flat parameter vector.

The general path is autograd and `torch.optim`. SGD, the compiled stacks and the replay
of a CUDA graph are fast paths. `Trainer.__init__` chooses them by what the model and the task
declare. Wherever a method takes a `loss`, None stands for the task's.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from flray.component import checked_vector
from flray.convolutions.fusing import fused
from flray.data.dataset import Samples
from flray.models.network import Network, seed_torch
from flray.tasks.base import Task
from flray.training.augmentation import AUGMENTATIONS
from flray.training.convolutional import ConvolutionalStack
from flray.training.dense import DenseStack
from flray.training.settings import Training

Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]
GradientHook = Callable[[Tensor], Tensor]

BATCHES_GATHERED_AT_ONCE = 32


def epoch_orders(
    rows: np.ndarray, rng: np.random.Generator, steps: int, batch_size: int, device: torch.device
) -> Iterator[np.ndarray]:
    """The rows of each epoch in their order. The last one ends with the steps.

    It first seeds torch's own draws on this device, such as dropout's.
    """
    if not len(rows):
        raise ValueError("there are no samples to train on")
    seed_torch(rng, device)
    while steps > 0:
        order = rng.permutation(rows)[: steps * batch_size]
        steps -= ceil(len(order) / batch_size)
        yield order


class Trainer:
    """Trains one network again and again, for one client after another."""

    def __init__(
        self, network: Network, settings: Training, task: Task, static: bool = False
    ) -> None:
        self.network, self._sent = network, network.sent
        network = self._whole = network.whole  # layers that stay train too, unseen by any hook
        self.settings = settings
        self._task = task
        self._lr = settings.lr
        self._velocity = torch.zeros_like(network.parameters)
        self._velocities = network.split(self._velocity)
        self._loss_sum = torch.zeros((), device=network.device)
        self._optimizer = _torch_optimizer(network.parameters, settings)
        on_gpu = network.device.type == "cuda"
        # A graph keeps the learning rate that it was recorded with.
        self._replays = static and task.static and on_gpu and settings.schedule.is_constant
        self.dense = self._convolutional = None
        if task.is_cross_entropy and settings.precision == "float32" and not settings.clip:
            self.dense = DenseStack.of(network, settings)
            self._convolutional = ConvolutionalStack.of(network)
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Samples]] = {}

    def fit(
        self,
        samples: Samples,
        rows: np.ndarray,
        rng: np.random.Generator,
        loss: Loss | None = None,
        adjust: GradientHook | None = None,
        lr: float | None = None,
        steps: int | None = None,
        after_step: Callable[[], None] | None = None,
    ) -> Tensor:
        """Train the network in place on these rows. Returns the mean loss, on the device."""
        self._lr = self.settings.lr if lr is None else lr
        self._velocity.zero_()
        self._loss_sum.zero_()
        if self._optimizer:
            self._optimizer.state.clear()
            self._optimizer.param_groups[0]["lr"] = self._lr
        steps = steps or self.settings.step_count(len(rows))
        is_plain = loss is None and adjust is None and not self._optimizer
        if is_plain and not after_step and (dense := self.dense_for(samples, rows)):
            orders = self._orders(rows, rng, steps)
            total = sum(dense.descend(samples, order, self._velocity, self._lr) for order in orders)
            return torch.scalar_tensor(total / steps)
        for batch in self._batches(samples, rows, rng, steps):
            if is_plain and self._replays and self._lr == self.settings.lr:
                self._replay(batch)
            else:
                self._step(batch, loss, adjust)
            if after_step:
                after_step()
        return self._loss_sum / steps

    def gradient(
        self,
        samples: Samples,
        rows: np.ndarray,
        rng: np.random.Generator,
        loss: Loss | None = None,
        adjust: GradientHook | None = None,
    ) -> tuple[Tensor | float, Tensor]:
        """The loss of one batch of these rows and its flat gradient, weight decay included."""
        if loss is None and not adjust and (dense := self.dense_for(samples, rows)):
            (order,) = self._orders(rows, rng, 1)
            found, gradient = dense.gradient(samples, order, self.settings.weight_decay)
            return found, gradient[self._sent]
        (batch,) = self._batches(samples, rows, rng, 1)
        value, gradient = self._flat_gradient(batch, loss, adjust)
        if self.settings.weight_decay:
            gradient = gradient.add(self._whole.parameters, alpha=self.settings.weight_decay)
        return value, gradient[self._sent]

    def batches(
        self, samples: Samples, rows: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Samples]:
        """The batches that `fit` would train on."""
        return self._batches(samples, rows, rng, self.settings.step_count(len(rows)))

    def dense_for(self, samples: Samples, rows: np.ndarray) -> DenseStack | None:
        """The dense stack, if it can read its batches straight from these rows."""
        dense = None if self.settings.augment else self.dense
        return dense if dense and dense.trains_on(samples, rows) else None

    def _orders(
        self, rows: np.ndarray, rng: np.random.Generator, steps: int
    ) -> Iterator[np.ndarray]:
        return epoch_orders(rows, rng, steps, self.settings.batch_size, self.network.device)

    def _batches(
        self, samples: Samples, rows: np.ndarray, rng: np.random.Generator, steps: int
    ) -> Iterator[Samples]:
        self.network.module.train()
        # Streams of their own, so that a cell with augmentation meets the same batches.
        names, size = self.settings.augment, self.settings.batch_size
        augmentations = list(zip(names, rng.spawn(len(names)), strict=True)) if names else []
        for order in self._orders(rows, rng, steps):
            on_device = torch.from_numpy(order).to(samples.y.device)
            for part in on_device.split(size * BATCHES_GATHERED_AT_ONCE):
                x, y = samples.take(part)
                for name, draws in augmentations:
                    x = AUGMENTATIONS[name](x, draws)
                yield from map(Samples, x.split(size), y.split(size))

    def _step(self, batch: Samples, loss: Loss | None, adjust: GradientHook | None) -> None:
        value: Tensor | float
        if self._optimizer:
            value, self._whole.parameters.grad = self._flat_gradient(batch, loss, adjust)
            self._optimizer.step()
            self._loss_sum += value
            return
        if adjust is None and not (self.dense or self._convolutional or self.settings.clip):
            value, gradients = self._autograd(batch, loss)
            pairs = list(zip(self._velocities, gradients, strict=True))
        else:
            value, flat = self._flat_gradient(batch, loss, adjust)
            pairs = [(self._velocity, flat)]
        for velocity, gradient in pairs:
            torch.add(gradient, velocity, alpha=self.settings.momentum, out=velocity)
        self._descend(value)

    def _descend(self, loss: Tensor | float) -> None:
        parameters, settings = self._whole.parameters, self.settings
        if settings.weight_decay:
            self._velocity.add_(parameters, alpha=settings.weight_decay)
        parameters.sub_(self._velocity, alpha=self._lr)
        self._loss_sum += loss

    def _flat_gradient(
        self, batch: Samples, loss: Loss | None, adjust: GradientHook | None
    ) -> tuple[Tensor | float, Tensor]:
        """The loss and its gradient, in a new tensor each time, since a hook may keep it."""
        value: Tensor | float
        if self.dense and loss is None and self.dense.trains_on(batch, slice(None)):
            value, flat = self.dense.gradient(batch, np.arange(len(batch.y)))
        elif (
            self._convolutional and loss is None and (found := self._convolutional.gradient(batch))
        ):
            value, flat = found
        else:
            value, gradients = self._autograd(batch, loss)
            flat = torch.empty_like(self._velocity)
            for view, gradient in zip(self._whole.split(flat), gradients, strict=True):
                view.copy_(gradient)
        if clip := self.settings.clip:
            flat *= (clip / torch.linalg.vector_norm(flat)).clamp(max=1)
        if adjust:
            with torch.no_grad():
                flat = self._adjusted(flat, adjust)
        return value, flat

    def _adjusted(self, flat: Tensor, adjust: GradientHook) -> Tensor:
        sent = flat[self._sent].clone() if self.network.kept else flat
        adjusted = checked_vector(adjust(sent), sent, "A hook on the gradient")
        if not self.network.kept:
            return adjusted
        flat[self._sent] = adjusted
        return flat

    def _autograd(self, batch: Samples, loss: Loss | None) -> tuple[Tensor, list[Tensor]]:
        network, loss = self._whole, loss or self._task_loss
        if len(batch.y) > 1 and self.settings.precision == "float32":
            value = loss(network.module, *batch)
        else:
            with self._special_forward(len(batch.y)):
                value = loss(network.module, *batch)
        gradients = torch.autograd.grad(value, network.trainable, materialize_grads=True)
        return value.detach(), [g.to_dense() if g.is_sparse else g.detach() for g in gradients]

    def _task_loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return self._task.loss(fused(model)(x), y)

    @contextmanager
    def _special_forward(self, batch_size: int) -> Iterator[None]:
        """Applies bf16 autocast if asked for, and running statistics to a batch of one sample."""
        layers = self.network.module.modules() if batch_size == 1 else ()
        paused = [layer for layer in layers if isinstance(layer, _BatchNorm) and layer.training]
        bf16 = self.settings.precision == "bf16"
        for layer in paused:
            layer.eval()
        try:
            with torch.autocast(self.network.device.type, torch.bfloat16, bf16, False):
                yield
        finally:
            for layer in paused:
                layer.train()

    def _replay(self, batch: Samples) -> None:
        """Take a step as one CUDA graph, since a GPU otherwise waits for Python on small models."""
        if len(batch.y) not in self._graphs:
            self._graphs[len(batch.y)] = self._record(Samples(batch.x.clone(), batch.y.clone()))
        graph, inputs = self._graphs[len(batch.y)]
        inputs.x.copy_(batch.x)
        inputs.y.copy_(batch.y)
        graph.replay()

    def _record(self, inputs: Samples) -> tuple[torch.cuda.CUDAGraph, Samples]:
        # Recording needs a real step first, which must leave no trace.
        touched = (self._whole.vector, self._velocity, self._loss_sum)
        before = [tensor.clone() for tensor in touched]
        self._step(inputs, None, None)
        for tensor, value in zip(touched, before, strict=True):
            tensor.copy_(value)
        pool = next((graph.pool() for graph, _ in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            self._step(inputs, None, None)
        return graph, inputs


def _torch_optimizer(parameters: Tensor, settings: Training) -> torch.optim.Optimizer | None:
    """None for SGD, which the trainer does itself: faster, and fused with a dense gradient."""
    if settings.optimizer == "sgd":
        return None
    kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
    return kind([parameters], settings.lr, weight_decay=settings.weight_decay, fused=True)
