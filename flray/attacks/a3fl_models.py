"""The models against which A3FL learns its trigger: the global one, and one that unlearns it."""

from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy

from flray.attacks.trigger import Patch
from flray.data.dataset import Samples
from flray.models.network import Network
from flray.training.dense import DenseStack
from flray.training.settings import Training

UNLEARNING = Training(batch_size=64, lr=0.01, momentum=0.9, weight_decay=5e-4)
"""The authors' optimiser."""


def batches_of(order: np.ndarray) -> list[np.ndarray]:
    size = UNLEARNING.batch_size
    return [order[start : start + size] for start in range(0, len(order), size)]


def trigger_models(
    network: Network, data: Samples, patch: Patch, target: int
) -> "AnyModels | DenseModels":
    dense = DenseStack.of(network.whole, UNLEARNING)
    if dense and dense.reads(data):
        return DenseModels(dense, data, patch, target)
    return AnyModels(network, data, patch, target)


def _stamped(images: Tensor, patch: Patch, pattern: Tensor) -> Tensor:
    images[:, :, *patch] = pattern
    return images


class AnyModels:
    """The general path, by autograd."""

    def __init__(self, network: Network, data: Samples, patch: Patch, target: int) -> None:
        self._network, self._patch, self._target = network, patch, target
        self._data = Samples(data.x.clone(), data.y)
        self._weighted: list[tuple[nn.Module, float]] = [(network.module, 1.0)]

    def unlearn(self, pattern: Tensor, orders: list[np.ndarray], weight: float) -> None:
        """Makes the second model anew: the global one, trained to ignore this pattern."""
        x, y = _stamped(self._data.x, self._patch, pattern), self._data.y
        module, settings = deepcopy(self._network.module), UNLEARNING
        trainable = [weights for weights in module.parameters() if weights.requires_grad]
        optimizer = torch.optim.SGD(
            trainable, settings.lr, settings.momentum, weight_decay=settings.weight_decay
        )
        for rows in (self._rows(batch) for order in orders for batch in batches_of(order)):
            module.train(len(rows) > 1)  # one sample has no batch statistics
            optimizer.zero_grad()
            cross_entropy(module(x[rows]), y[rows]).backward()
            optimizer.step()
        both = (
            trainable,
            [each for each in self._network.module.parameters() if each.requires_grad],
        )
        after, before = (torch.cat([each.detach().flatten() for each in part]) for part in both)
        self._weighted[1:] = [(module.eval(), weight * float(cosine_similarity(after, before, 0)))]

    def gradient(self, pattern: Tensor, batch: np.ndarray) -> tuple[Tensor, Tensor | float]:
        """That of both models' weighted losses towards the target, and the global model's loss."""
        pattern = pattern.detach().requires_grad_()
        stamped = _stamped(self._data.x[self._rows(batch)], self._patch, pattern)
        wanted = torch.full((len(batch),), self._target, device=stamped.device)
        losses = [share * cross_entropy(model(stamped), wanted) for model, share in self._weighted]
        (gradient,) = torch.autograd.grad(torch.stack(losses).sum(), pattern)
        return gradient, losses[0].detach()

    def _rows(self, batch: np.ndarray) -> Tensor:
        return torch.from_numpy(batch).to(self._data.y.device)


class _Split(NamedTuple):
    """A dense stack, with what the trigger gives its first layer apart from the rest."""

    dense: DenseStack
    rest: np.ndarray
    """For each sample, with the trigger's pixels at their means."""
    by_pixel: np.ndarray


class DenseModels:
    """The same for a dense stack, whose first layer is linear in the pattern.

    What the other pixels give that layer is computed once for each model. A step then only needs
    the few columns of the trigger, and the small layers above.
    """

    def __init__(self, dense: DenseStack, data: Samples, patch: Patch, target: int) -> None:
        self._dense, self._data, self._patch, self._target = dense, data, patch, target
        pixels = np.arange(dense.widths[0]).reshape(data.x.shape[1:])
        self._columns = pixels[:, *patch].ravel()
        self._means, self._spreads = dense.scaling.numpy()[:, self._columns]
        self._weighted = [(self._split(dense), 1.0)]

    def unlearn(self, pattern: Tensor, orders: list[np.ndarray], weight: float) -> None:
        unlearnt, velocity = self._dense.copy(), torch.zeros_like(self._dense.weights)
        stamped = Samples(_stamped(self._own_images, self._patch, pattern), self._data.y)
        for order in orders:
            unlearnt.descend(stamped, order, velocity, UNLEARNING.lr)
        weight *= float(cosine_similarity(unlearnt.weights, self._dense.weights, 0))
        self._weighted[1:] = [(self._split(unlearnt), weight)]

    @np.errstate(all="ignore")
    def gradient(self, pattern: Tensor, batch: np.ndarray) -> tuple[Tensor, Tensor | float]:
        total, losses, pixels = 0, [], pattern.numpy().ravel() - self._means
        for (dense, rest, by_pixel), share in self._weighted:
            outputs = rest.take(batch, axis=0) + by_pixel @ pixels
            loss, by_output = dense.bias_gradient(outputs, self._target)
            total += by_output @ by_pixel * share
            losses.append(loss)
        return torch.from_numpy(np.reshape(total, pattern.shape)), losses[0]

    @cached_property
    def _own_images(self) -> Tensor:
        return self._data.x.clone()

    @np.errstate(all="ignore")
    def _split(self, dense: DenseStack) -> _Split:
        (inputs, units, *_), without = dense.widths, dense.copy().first_layer()
        weights = without.weights.numpy()[: units * inputs].reshape(units, inputs)
        by_pixel = weights[:, self._columns] / self._spreads
        weights[:, self._columns] = 0
        return _Split(
            dense, without.logits(self._data, np.arange(len(self._data.y))).numpy(), by_pixel
        )
