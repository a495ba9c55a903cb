"""The fast path for a stack of linear layers with ReLUs between them, on a CPU.

Autograd takes several times longer over such a model than the arithmetic does.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from flray.data.dataset import Samples
from flray.models.network import Network
from flray.models.scaling import Standardize
from flray.training.dense_kernel import ROWS, KernelJob, dense_kernel, scratch_size
from flray.training.settings import Training

MOST_LAYERS = 8  # each takes some time to compile
LARGEST_BATCH = 512  # on more rows at once, torch's blocked products are as fast
SCORED_AT_ONCE = 32


class DenseStack:
    """Checks all that the kernel reads, since the kernel checks nothing."""

    def __init__(
        self, weights: Tensor, widths: tuple[int, ...], scaling: Tensor, settings: Training
    ) -> None:
        """`scaling` has a row with each input's mean, and a row with its spread."""
        self._weights, self._widths, self._settings = weights, widths, settings
        self._scalings = {torch.float32: scaling, torch.uint8: scaling * 255}
        self._scratch = torch.zeros(scratch_size(widths, max(settings.batch_size, SCORED_AT_ONCE)))

    @classmethod
    def of(cls, network: Network, settings: Training) -> Self | None:
        """None unless the network is exactly Flatten, Linear, (ReLU, Linear)..., perhaps scaled."""
        module, scaling = network.module, torch.tensor([[0.0], [1.0]])
        if isinstance(first := next(module.children(), None), Standardize):
            _, module = module.children()
            scaling = torch.stack([first.mean.flatten(), first.spread.flatten()])
        layers = list(module.children())
        depth = len(layers) // 2
        expected = [nn.Flatten, nn.Linear, *[nn.ReLU, nn.Linear] * (depth - 1)]
        if type(module) is not nn.Sequential or list(map(type, layers)) != expected:
            return None
        widths = (layers[1].in_features, *(layer.out_features for layer in layers[1::2]))
        shapes = [s for n in range(depth) for s in ((widths[n + 1], widths[n]), (widths[n + 1],))]
        is_plain = [each.shape for each in network.trainable if each.is_contiguous()] == shapes
        if not is_plain or depth > MOST_LAYERS or settings.batch_size > LARGEST_BATCH:
            return None
        repeats, rest = divmod(widths[0], scaling.shape[1])
        scaling = scaling.repeat_interleave(repeats, dim=1)
        return None if rest else cls(network.parameters, widths, scaling, settings)

    def reads(self, samples: Samples) -> bool:
        """An attack may have made inputs or labels of another kind."""
        x, y = samples
        are_classes = y.dtype == torch.int64 and y.dim() == 1
        is_whole = x.is_contiguous() and x.numel() == y.numel() * self._widths[0]
        return are_classes and is_whole and x.dtype in self._scalings and x.is_cpu

    def descend(self, samples: Samples, order: np.ndarray, velocity: Tensor, lr: float) -> float:
        """Takes a step of SGD on each batch of these rows. Returns the sum of their losses."""
        return self._run("descend", samples, order, velocity, self._settings.batch_size, lr)

    def gradient(self, samples: Samples, batch: np.ndarray) -> tuple[Tensor, Tensor]:
        """The loss on these rows, and its gradient."""
        gradient = torch.empty_like(self._weights)
        loss = self._run("gradient", samples, batch, gradient, self._settings.batch_size)
        return torch.scalar_tensor(loss), gradient

    def logits(self, samples: Samples, rows: np.ndarray) -> Tensor:
        logits = torch.empty(len(rows) + ROWS, self._widths[-1])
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
        labels, classes = samples.y.numpy()[rows], self._widths[-1]  # this checks the rows too
        if job != "logits" and labels.view(np.uint64).max() >= classes:
            raise IndexError(f"a label is not one of the classes 0 to {classes - 1}")
        kernel = dense_kernel(self._widths, samples.x.dtype == torch.uint8, job)
        tensors = (self._weights, out, self._scratch, samples.x, self._scalings[samples.x.dtype])
        return kernel(
            *[tensor.data_ptr() for tensor in tensors],
            *(rows.ctypes.data, labels.ctypes.data, len(rows), batch),
            *(lr, settings.momentum, settings.weight_decay),
        )
