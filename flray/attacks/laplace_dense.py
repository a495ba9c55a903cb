"""A fast path for `lml` on an MLP: its loss with probes, and the gradient written out by hand.

The general path is autograd on `laplace_probes`. The matrices are as small as a batch, so the time
goes to the calls themselves, which cost less in NumPy.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flray.attacks.laplace_probes import signs
from flray.models.dense import linear_layers


class _Factor:
    """A Kronecker factor, given by any symmetric matrix with its nonzero eigenvalues."""

    def __init__(self, matrix: np.ndarray) -> None:
        if np.isfinite(matrix).all():  # eigh would raise, and a diverged model is no crash
            values, self._vectors = np.linalg.eigh(matrix.astype(np.float64))
        else:
            values, self._vectors = np.full(len(matrix), np.nan), matrix
        self.values = values.clip(min=0)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient in the matrix, from that in its eigenvalues."""
        return (self._vectors * slopes) @ self._vectors.T


class _Gram(_Factor):
    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self._is_wide = rows, len(rows) < rows.shape[1]
        super().__init__(rows @ rows.T if self._is_wide else rows.T @ rows)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient in the rows."""
        inner = super().gradient(2 * slopes).astype(self._rows.dtype)
        return inner @ self._rows if self._is_wide else self._rows @ inner


class LossTerms(NamedTuple):
    samples: int
    precision: float
    occam: float
    probes: int


def parameters_of(model: nn.Module, x: Tensor) -> list[Tensor] | None:
    """None unless the model is a plain stack of linear layers, on a CPU."""
    layers = linear_layers(model) if x.is_cpu and not torch.is_autocast_enabled("cpu") else None
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)] if layers else None


def loss(
    parameters: list[Tensor], x: Tensor, y: Tensor, objective: LossTerms, rng: np.random.Generator
) -> Tensor:
    arrays = [w.detach().numpy() for w in parameters]
    with np.errstate(all="ignore"):
        value, gradients = _with_gradients(arrays, x.flatten(1).numpy(), y.numpy(), objective, rng)
    return _WithGradients.apply(value, gradients, *parameters)


def _with_gradients(
    parameters: list[np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    objective: LossTerms,
    rng: np.random.Generator,
) -> tuple[float, list[np.ndarray]]:
    """The loss and each parameter's gradient. Below, `d_name` is the gradient in `name`."""
    weights, biases, count, probes = parameters[::2], parameters[1::2], len(y), objective.probes
    inputs = [x]
    for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
        inputs.append(np.maximum(inputs[-1] @ weight.T + bias, 0))
    logits = (inputs[-1] @ weights[-1].T + biases[-1]).astype(np.float64)
    log_p = logits - logits.max(axis=1, keepdims=True)
    log_p -= np.log(np.exp(log_p).sum(axis=1, keepdims=True))
    p, labelled = np.exp(log_p), (np.arange(count), y)

    # The probes go back through the layers: a row for each probe and sample.
    roots = signs(probes, p.shape, rng) * np.sqrt(p)
    root_sums = roots.sum(axis=2, keepdims=True)
    masks = [np.tile(values > 0, (probes, 1)) for values in inputs[1:]]
    probed = [(roots - p * root_sums).reshape(probes * count, -1).astype(x.dtype)]
    for weight, mask in zip(weights[:0:-1], masks[::-1], strict=True):
        probed.insert(0, (probed[0] @ weight) * mask)

    outputs = [*map(_Gram, probed[:-1]), _Factor((np.diag(p.sum(axis=0)) - p.T @ p) / count)]
    occam, d_inputs, d_outputs = _occam(inputs, outputs, objective)

    # Differentiate the probes' backward pass, from the first layer to the last.
    d_weights, d_probed = [], d_outputs[0] if masks else np.zeros_like(probed[0])
    for index, mask in enumerate(masks, start=1):
        d_probed = d_probed * mask
        d_weights.append(probed[index].T @ d_probed)
        d_probed = d_probed @ weights[index].T
        if index < len(masks):
            d_probed += d_outputs[index]
    d_probes, d_factor = d_probed.reshape(roots.shape), d_outputs[-1]
    d_roots = d_probes - (d_probes * p).sum(axis=2, keepdims=True)
    d_p = (d_factor.diagonal() - 2 * p @ d_factor) / count - (d_probes * root_sums).sum(axis=0)
    d_log_p = d_p * p + (d_roots * roots).sum(axis=0) / 2
    d_log_p[labelled] -= 1 / count

    error = (d_log_p - p * d_log_p.sum(axis=1, keepdims=True)).astype(x.dtype)
    decay = objective.precision / objective.samples
    gradients = [decay * values for values in parameters]
    prior = sum(float(np.vdot(w, g)) for w, g in zip(parameters, gradients, strict=True)) / 2
    for index in reversed(range(len(weights))):
        gradients[2 * index] += error.T @ inputs[index]
        gradients[2 * index + 1] += error.sum(axis=0)
        if index:
            gradients[2 * index] += d_weights.pop()
            error = (error @ weights[index] + d_inputs.pop()) * (inputs[index] > 0)
    return prior + occam - log_p[labelled].mean(), gradients


def _occam(
    inputs: list[np.ndarray], outputs: list[_Factor], objective: LossTerms
) -> tuple[float, list[np.ndarray], list[np.ndarray]]:
    """The log-determinant's term, and its gradients in the hidden inputs and the output factors."""
    scale, share = objective.samples / objective.precision, objective.occam / objective.samples / 2
    value, d_inputs, d_outputs = 0.0, [], []
    for index, (rows, output) in enumerate(zip(inputs, outputs, strict=True)):
        gram = _Gram(rows)
        a, s = np.append(gram.values / len(rows), 1), output.values  # the 1 is the bias's input
        block = np.outer(scale * a, s)
        value += share * np.log1p(block).sum()
        slopes = share * scale / (1 + block)
        d_outputs.append(output.gradient(a @ slopes))
        if index:
            d_inputs.append(gram.gradient(slopes[:-1] @ s / len(rows)))
    return value, d_inputs, d_outputs


class _WithGradients(torch.autograd.Function):
    """A value whose gradients are already known."""

    @staticmethod
    def forward(ctx: Any, value: float, gradients: list[np.ndarray], *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.tensor(value, dtype=parameters[0].dtype)

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(torch.from_numpy(gradient) * scale for gradient in ctx.gradients)
