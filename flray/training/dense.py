"""The fast path for a stack of linear layers with ReLUs between them, on a CPU.

Autograd takes several times longer over such a model than the arithmetic does.
"""

from copy import copy
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import all_at_once
from flray.arithmetic.machine_code import address_of
from flray.data.dataset import Samples
from flray.models.dense import is_altered, linear_layers
from flray.models.network import CPU, Network
from flray.models.scaling import Standardize
from flray.training.dense_kernel import ROWS, KernelJob, bias_kernel, dense_kernel, scratch_size
from flray.training.rounds_kernel import ClientEntry, rounds_kernel
from flray.training.settings import Training

MOST_LAYERS = 8  # each takes some time to compile
LARGEST_BATCH = 512  # on more rows at once, torch's blocked products are as fast
SCORED_AT_ONCE = 32


class Momenta(NamedTuple):
    """The momentum of each of some clients under dsgd, before and after their step."""

    beta: float
    before: list[Tensor | None]
    """None for a client that has none yet."""
    after: list[Tensor]

    def addresses(self, client: int, zeros: Tensor) -> tuple[int, int]:
        before, after = self.before[client], self.after[client]
        before = zeros if before is None else before
        _check_vectors(len(zeros), before, after)
        return before.data_ptr(), after.data_ptr()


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
        own = (id(tensor) for layer in layers for tensor in (layer.weight, layer.bias))
        is_plain = is_plain and list(own) == list(map(id, network.trainable))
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
        batch, decay = self._settings.batch_size, self._settings.weight_decay
        return self._run("descend", samples, order, velocity, batch, lr, decay)

    def gradient(
        self, samples: Samples, batch: np.ndarray, decay: float = 0.0
    ) -> tuple[float, Tensor]:
        """The loss on these rows, and its gradient with this weight decay."""
        gradient = torch.empty_like(self.weights)
        loss = self._run("gradient", samples, batch, gradient, self._settings.batch_size, 0, decay)
        return loss, gradient

    def logits(self, samples: Samples, rows: np.ndarray) -> Tensor:
        logits = torch.empty(len(rows) + ROWS, self.widths[-1])
        self._run("logits", samples, rows, logits, SCORED_AT_ONCE)
        return logits[: len(rows)]

    def bias_gradient(self, outputs: np.ndarray, label: int) -> tuple[float, np.ndarray]:
        """The loss towards `label` of a batch on which the first layer gives these outputs, and its
        gradient with respect to that layer's biases."""
        count, units = len(outputs), self.widths[1]
        if not (outputs.shape == (count, units) and 0 <= label < self.widths[-1]):
            raise ValueError(f"the first layer has {units} units, and the last {self.widths[-1]}")
        space = np.empty(units + scratch_size(self.widths, count), np.float32)
        loss = bias_kernel(self.widths)(
            *(self.weights.data_ptr(), out := address_of(space), out + units * space.itemsize),
            *(np.asarray(outputs, np.float32).tobytes(), np.int64(label).tobytes() * count, count),
        )
        return loss, space[:units]

    def train_each(
        self,
        models: list[Tensor],
        clients: list[tuple[Samples, list[np.ndarray]]],
        updates: Tensor,
        lr: float,
        momenta: Momenta | None,
        threads: int,
    ) -> list[float]:
        """Each client starts from its model, and descends on its samples in each epoch's order.

        With `momenta` it takes dsgd's step instead, on one batch. Its update goes to its row of
        `updates`. Returns the sum of each one's losses.
        """
        settings, size = self._settings, len(self.weights)
        job: KernelJob = "gradient" if momenta else "descend"
        rows = np.concatenate([order for _, orders in clients for order in orders], dtype=np.int64)
        starts = [0, *accumulate(len(order) for _, orders in clients for order in orders)]
        firsts = [0, *accumulate(len(orders) for _, orders in clients)]
        labels, entries, kernels = np.empty_like(rows), [], {}
        zeros, distinct = torch.zeros(size if momenta else 0), {id(m): m for m in models}
        _check_vectors(size, *distinct.values(), updates[len(clients) - 1])
        for place, (model, (samples, orders)) in enumerate(zip(models, clients, strict=True)):
            if id(samples) not in kernels:
                kernel = self._kernel(job, samples, settings.weight_decay)
                inputs = samples.x.data_ptr(), self._scalings[samples.x.dtype].data_ptr()
                kernels[id(samples)] = kernel, samples.y.numpy(), inputs
            kernel, y, inputs = kernels[id(samples)]
            own = slice(starts[firsts[place]], starts[firsts[place + 1]])
            labels[own] = y.take(rows[own])  # this checks the rows too
            vectors = momenta.addresses(place, zeros) if momenta else (0, 0)
            update = updates.data_ptr() + place * updates.stride(0) * updates.element_size()
            epochs = firsts[place], len(orders)
            entry = kernel.address, model.data_ptr(), *inputs, *epochs, update, *vectors
            entries.append(ClientEntry(*entry))
        self._check_classes(labels)
        taken, losses = np.zeros(1, np.int64), np.empty(firsts[-1], np.float32)
        table, bounds = np.array(entries, np.int64), np.array(starts, np.int64)
        arrays: list[np.ndarray] = [taken, table, bounds, rows, labels, losses]
        beta = momenta.beta if momenta else settings.momentum
        shared = (
            *(*map(address_of, arrays), len(clients), settings.batch_size),
            *(lr, beta, settings.weight_decay, 1 - beta),
        )
        lengths = size, size, scratch_size(self.widths, settings.batch_size)
        spaces = [[torch.empty(length) for length in lengths] for _ in range(threads)]
        calls = [(*(each.data_ptr() for each in space), *shared) for space in spaces]
        all_at_once(rounds_kernel(size, bool(momenta)), calls)
        by_epoch = losses.tolist()
        return [sum(by_epoch[first:last]) for first, last in pairwise(firsts)]

    def _run(
        self,
        job: KernelJob,
        samples: Samples,
        rows: np.ndarray,
        out: Tensor,
        batch: int,
        lr: float = 0.0,
        decay: float = 0.0,
    ) -> float:
        rows = np.ascontiguousarray(rows, np.int64)
        labels = samples.y.numpy()[rows]  # this checks the rows too
        if job != "logits":
            self._check_classes(labels)
        scratch = torch.empty(scratch_size(self.widths, batch))
        tensors = (self.weights, out, scratch, samples.x, self._scalings[samples.x.dtype])
        return self._kernel(job, samples, decay)(
            *[tensor.data_ptr() for tensor in tensors],
            *(rows.tobytes(), labels.tobytes(), len(rows), batch),
            *(lr, self._settings.momentum, decay),
        )

    def _kernel(self, job: KernelJob, samples: Samples, decay: float) -> Any:
        return dense_kernel(self.widths, samples.x.dtype == torch.uint8, job, bool(decay))

    def _check_classes(self, labels: np.ndarray) -> None:
        if not self._are_classes(labels):
            raise IndexError(f"a label is not one of the classes 0 to {self.widths[-1] - 1}")

    def _are_classes(self, labels: np.ndarray) -> bool:
        return bool(labels.view(np.uint64).max(initial=0) < self.widths[-1])


def _check_vectors(size: int, *vectors: Tensor) -> None:
    for vector in vectors:
        is_plain = vector.dtype is torch.float32 and vector.is_cpu and vector.is_contiguous()
        if not (is_plain and vector.shape == (size,)):
            raise ValueError(f"weights, updates and momenta must be {size} float32 values each")
