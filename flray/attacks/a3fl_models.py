"""The models against which A3FL learns its trigger: the global one, and one that unlearns it."""

from copy import deepcopy
from itertools import pairwise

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
    dense = DenseStack.of(network, UNLEARNING)
    if dense and dense.reads(data):
        return DenseModels(dense, data, patch, target)
    return AnyModels(network, data, patch, target)


def _stamped(images: Tensor, patch: Patch, pattern: Tensor | float) -> Tensor:
    images[:, :, *patch] = pattern
    return images


class AnyModels:
    """The general path, by autograd. It writes the trigger into `data`."""

    def __init__(self, network: Network, data: Samples, patch: Patch, target: int) -> None:
        self._network, self._data, self._patch, self._target = network, data, patch, target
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
        both = (trainable, self._network.trainable)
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


class DenseModels:
    """The same for a dense stack, whose first layer is linear in the pattern.

    What the other pixels give that layer is computed once for each model. A step then only needs
    the few columns of the trigger, and the small layers above.
    """

    def __init__(self, dense: DenseStack, data: Samples, patch: Patch, target: int) -> None:
        self._dense, self._data, self._patch, self._target = dense, data, patch, target
        pixels = torch.arange(dense.widths[0]).view(1, *data.x.shape[1:])
        self._columns = pixels[:, :, *patch].flatten()
        self._weighted = [(self._without_patch(dense), 1.0)]

    def unlearn(self, pattern: Tensor, orders: list[np.ndarray], weight: float) -> None:
        unlearnt, velocity = self._dense.copy(), torch.zeros_like(self._dense.weights)
        _stamped(self._data.x, self._patch, pattern)
        for order in orders:
            unlearnt.descend(self._data, order, velocity, UNLEARNING.lr)
        weight *= float(cosine_similarity(unlearnt.weights, self._dense.weights, 0))
        self._weighted[1:] = [(self._without_patch(unlearnt), weight)]

    def gradient(self, pattern: Tensor, batch: np.ndarray) -> tuple[Tensor, Tensor | float]:
        total, losses, pixels = 0, [], pattern.numpy().ravel()
        with np.errstate(all="ignore"):
            for (rest, by_pixel, layers), share in self._weighted:
                values = [rest[batch] + by_pixel @ pixels]
                for weights, bias in layers:
                    values.append(np.maximum(values[-1], 0) @ weights.T + bias)
                logits = values.pop()
                logits -= logits.max(axis=1, keepdims=True)
                error = np.exp(logits)
                mass = error.sum(axis=1, keepdims=True)
                losses.append((np.log(mass[:, 0]), logits[:, self._target]))
                error /= mass
                error[:, self._target] -= 1
                for weights, _ in reversed(layers):
                    error = (error @ weights) * (values.pop() > 0)
                total += error.sum(axis=0) @ by_pixel * (share / len(batch))
        loss = np.subtract(*losses[0]).sum() / len(batch)
        return torch.from_numpy(np.reshape(total, pattern.shape)), loss

    def _without_patch(self, dense: DenseStack) -> tuple[np.ndarray, np.ndarray, list[tuple]]:
        """The first layer's outputs at a pattern of zeros, their slopes, and the other layers."""
        shapes = [(above, below) for below, above in pairwise(dense.widths)]
        parts = dense.weights.split([n for rows, width in shapes for n in (rows * width, rows)])
        weights = (part.view(shape) for part, shape in zip(parts[::2], shapes, strict=True))
        (first, _), *others = zip(weights, parts[1::2], strict=True)
        by_pixel = first[:, self._columns] / dense.scaling[1, self._columns]
        _stamped(self._data.x, self._patch, 0.0)
        rest = dense.first_layer().logits(self._data, np.arange(len(self._data.y)))
        return rest.numpy(), by_pixel.numpy(), [(w.numpy(), b.numpy()) for w, b in others]
