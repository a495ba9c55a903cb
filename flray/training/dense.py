"""The fast path for a stack of linear layers with ReLUs between them, on a CPU.

Autograd takes several times longer over such a model than the arithmetic does.
"""

from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flray.data.dataset import Samples
from flray.models.dense import is_altered, linear_layers
from flray.models.network import CPU, Network
from flray.models.scaling import Standardize
from flray.training.dense_kernel import ROWS, KernelJob, dense_kernel, scratch_size
from flray.training.settings import Training

MOST_LAYERS = 8  # each takes some time to compile
LARGEST_BATCH = 512  # on more rows at once, torch's blocked products are as fast
SCORED_AT_ONCE = 32


class DenseStack:
    """Checks all that the kernel reads, since the kernel checks nothing."""

    def __init__(
        self, network: Network, widths: tuple[int, ...], scaling: Tensor, settings: Training
    ) -> None:
        self.weights, self.widths, self._settings = network.parameters, widths, settings
        self.scaling = scaling
        """A row with each input's mean, and a row with its spread."""
        self._scalings = {torch.float32: scaling, torch.uint8: scaling * 255}
        self._modules = list(network.module.modules())

    @classmethod
    def of(cls, network: Network, settings: Training) -> Self | None:
        """None for any other network. flray's own scaling may stand before the stack."""
        module, scaling = network.module, torch.tensor([[0.0], [1.0]])
        if isinstance(first := next(module.children(), None), Standardize):
            _, module = module.children()
            scaling = torch.stack([first.mean.flatten(), first.spread.flatten()])
        layers = linear_layers(module) if network.device == CPU else None
        if not layers or len(layers) > MOST_LAYERS or settings.batch_size > LARGEST_BATCH:
            return None
        widths = (layers[0].weight.shape[1], *(len(layer.weight) for layer in layers))
        shapes = [s for below, above in pairwise(widths) for s in ((above, below), (above,))]
        is_plain = [each.shape for each in network.trainable if each.is_contiguous()] == shapes
        repeats, rest = divmod(widths[0], scaling.shape[1])
        scaling = scaling.repeat_interleave(repeats, dim=1)
        return cls(network, widths, scaling, settings) if is_plain and not rest else None

    def copy(self) -> Self:
        """The same stack with weights of its own."""
        twin = copy(self)
        twin.weights = self.weights.clone()
        return twin

    def first_layer(self) -> Self:
        """The stack that ends before the first ReLU, on the same weights."""
        part = copy(self)
        part.widths = self.widths[:2]
        return part

    def reads(self, samples: Samples) -> bool:
        """An attack may have made inputs or labels of another kind, or have hooked a layer."""
        x, y = samples
        are_classes = y.dtype == torch.int64 and y.dim() == 1
        is_whole = x.is_contiguous() and x.numel() == y.numel() * self.widths[0]
        is_known = are_classes and is_whole and x.dtype in self._scalings and x.is_cpu
        return is_known and not any(map(is_altered, self._modules))

    def trains_on(self, samples: Samples, rows: np.ndarray | slice) -> bool:
        """Any other label is left to torch, which ignores -100 and refuses the rest."""
        return self.reads(samples) and self._are_classes(samples.y.numpy()[rows])

    def descend(self, samples: Samples, order: np.ndarray, velocity: Tensor, lr: float) -> float:
        """Takes a step of SGD on each batch of these rows. Returns the sum of their losses."""
        return self._run("descend", samples, order, velocity, self._settings.batch_size, lr)

    def gradient(self, samples: Samples, batch: np.ndarray) -> tuple[float, Tensor]:
        """The loss on these rows, and its gradient."""
        gradient = torch.empty_like(self.weights)
        loss = self._run("gradient", samples, batch, gradient, self._settings.batch_size)
        return loss, gradient

    def logits(self, samples: Samples, rows: np.ndarray) -> Tensor:
        logits = torch.empty(len(rows) + ROWS, self.widths[-1])
        self._run("logits", samples, rows, logits, SCORED_AT_ONCE)
        return logits[: len(rows)]

    def _run(
        self,
        job: KernelJob,
        samples: Samples,
        rows: np.ndarray,
        out: Tensor,
        batch: int,
        lr: float = 0.0,
    ) -> float:
        rows, settings = np.ascontiguousarray(rows, np.int64), self._settings
        labels, classes = samples.y.numpy()[rows], self.widths[-1]  # this checks the rows too
        if job != "logits" and not self._are_classes(labels):
            raise IndexError(f"a label is not one of the classes 0 to {classes - 1}")
        kernel = dense_kernel(self.widths, samples.x.dtype == torch.uint8, job)
        scratch = torch.empty(scratch_size(self.widths, batch))  # its own, since threads share this
        tensors = (self.weights, out, scratch, samples.x, self._scalings[samples.x.dtype])
        return kernel(
            *[tensor.data_ptr() for tensor in tensors],
            *(rows.ctypes.data, labels.ctypes.data, len(rows), batch),
            *(lr, settings.momentum, settings.weight_decay),
        )

    def _are_classes(self, labels: np.ndarray) -> bool:
        return bool(labels.view(np.uint64).max(initial=0) < self.widths[-1])
