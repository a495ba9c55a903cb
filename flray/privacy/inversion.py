"""Gradient inversion: recovers training images from an update, or from a sum of updates.

The attacker knows the global model, the vector and how many images are behind it, and no label.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import one_hot
from torch.nn.modules.batchnorm import _BatchNorm

from flray.models.network import Network
from flray.tasks.base import Task

RATE = 0.1
SMOOTHNESS = 0.5
CONFIDENCE = 6.0  # the logit of a guessed label


class Images(NamedTuple):
    """What is public about the images: their shape and their range of values."""

    shape: tuple[int, ...]
    darkest: float
    brightest: float


def recover(
    network: Network,
    task: Task,
    update: Tensor,
    images: Images,
    count: int,
    iterations: int,
    rng: np.random.Generator,
) -> Tensor:
    """Candidate images from both attacks below. `network` holds the global model."""
    network.module.eval()
    gradient = -update / update.abs().max().clamp(min=1e-30)
    found = [from_first_layer(network, gradient, images, rng)]
    if iterations:
        with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
            found.append(by_matching(network, task, gradient, images, count, iterations, rng))
    return torch.cat(found).nan_to_num().clamp(images.darkest, images.brightest)


def from_first_layer(
    network: Network, gradient: Tensor, images: Images, rng: np.random.Generator
) -> Tensor:
    """Phong et al. 2018: a unit's weights over its bias give a mean of the inputs that it passed.

    It finds nothing unless a linear layer reads the pixels, scaled at most.
    """
    noise = torch.from_numpy(rng.random(images.shape, np.float32)).to(gradient)
    probes = torch.stack([torch.zeros_like(noise), torch.ones_like(noise), noise])
    parts = dict(zip(network.trainable, network.split(gradient), strict=True))
    for layer, inputs in _inputs_of_linear_layers(network.module, probes):
        if inputs.shape == (3, noise.numel()) and layer.weight in parts and layer.bias in parts:
            offset, slope = inputs[0], inputs[1] - inputs[0]
            if slope.all() and torch.allclose((inputs[2] - offset) / slope, noise.ravel(), 0, 1e-3):
                weights, biases = parts[layer.weight], parts[layer.bias]
                means = weights[biases != 0] / biases[biases != 0, None]
                return ((means - offset) / slope).view(-1, *images.shape)
    return probes[:0]


def _inputs_of_linear_layers(module: nn.Module, x: Tensor) -> list[tuple[nn.Linear, Tensor]]:
    seen: list[tuple[nn.Linear, Tensor]] = []
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
    hooks = [
        layer.register_forward_pre_hook(lambda own, given: seen.append((own, given[0])))
        for layer in layers
    ]
    with torch.no_grad():
        module(x)
    for hook in hooks:
        hook.remove()
    return seen


def by_matching(
    network: Network,
    task: Task,
    gradient: Tensor,
    images: Images,
    count: int,
    iterations: int,
    rng: np.random.Generator,
) -> Tensor:
    """Geiping et al. 2020: smooth images and labels whose gradient points the same way."""
    for layer in network.module.modules():
        if isinstance(layer, _BatchNorm):
            layer.train(count > 1)  # as a client's batch would have it
    spread = images.brightest - images.darkest
    start = rng.uniform(0, 0.5, (count, *images.shape))
    pixels = torch.from_numpy(start).to(gradient).requires_grad_()
    labels = _first_labels(network, gradient, images.darkest + spread * pixels.detach())
    optimizer = torch.optim.Adam([pixels, labels.requires_grad_()], RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iterations)
    targets = network.split(gradient / gradient.norm().clamp(min=1e-30))
    for _ in range(iterations):
        logits = network.module(images.darkest + spread * pixels)
        loss = task.loss(logits, labels.softmax(dim=1))
        own = torch.autograd.grad(
            loss, network.trainable, create_graph=True, materialize_grads=True
        )
        along = sum((part * target).sum() for part, target in zip(own, targets, strict=True))
        square = sum(part.square().sum() for part in own)
        mismatch = 1 - along / (square + 1e-30) ** 0.5
        roughness = pixels.diff(dim=-1).abs().mean() + pixels.diff(dim=-2).abs().mean()
        # Smoothing counts for less as the match gets better, so that it blurs no exact solution.
        objective = mismatch + SMOOTHNESS * mismatch.detach() * roughness
        pixels.grad, labels.grad = torch.autograd.grad(objective, [pixels, labels])
        pixels.grad.sign_()
        optimizer.step()
        schedule.step()
        with torch.no_grad():
            pixels.clamp_(0, 1)
    return images.darkest + spread * pixels.detach()


def _first_labels(network: Network, gradient: Tensor, x: Tensor) -> Tensor:
    """The labels' first guess, as logits. The last bias's gradient is mean(prediction - label)."""
    with torch.no_grad():
        logits = network.module(x)
    last, classes = network.split(gradient)[-1].cpu().numpy(), logits.shape[1]
    shares = np.ones(classes)
    if last.shape == (classes,) and last.min() < 0:
        shares = (-last).clip(min=0) / -last.min() + (len(x) > classes) / 2
    ends = np.cumsum(shares) / shares.sum()
    guessed = np.searchsorted(ends, (np.arange(len(x)) + 0.5) / len(x))
    return CONFIDENCE * one_hot(torch.from_numpy(guessed), classes).to(logits)
