"""The Laplace approximation to a classifier's marginal likelihood, differentiable in the weights.

With a normal prior of precision d, N samples and the generalised Gauss-Newton matrix G,

    -log p(D) = N x mean cross-entropy + (d |w|^2 + log det(I + G / d)) / 2.

G is block-diagonal, with a block for each weight or bias tensor. Only the blocks' eigenvalues
are needed, and their gradient, unlike that of eigenvectors, is stable where they repeat.
"""

from collections import Counter
from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import unfold

from flray.errors import InputError
from flray.models.resnet import CentreTapConv, NarrowShortcut
from flray.models.transformer import whole_batches

# Up to this size a CPU finds eigenvalues sooner than a GPU, the copy included.
SMALL_MATRIX = 256

Spectra = dict[Tensor, Tensor]
"""For each parameter, the eigenvalues of its block of G / N in float64; zeros may be left out."""


class Call(NamedTuple):
    """One forward call of a layer."""

    layer: nn.Linear | nn.Conv2d
    inputs: Tensor
    outputs: Tensor


class Blocks(NamedTuple):
    """A forward pass, with the parameters sorted by the form of their block of G."""

    logits: Tensor
    factored: list[Call]
    last: Call | None
    """The call that gave the logits."""
    others: list[Tensor]
    """The trainable parameters that have no Kronecker factors."""


def last_layer_spectra(model: nn.Module, x: Tensor) -> tuple[Tensor, Spectra]:
    """The logits, and the last layer's curvature by Kronecker factors."""
    logits, _, last = _traced(model, x, (nn.Linear,))
    if last is None or not last.layer.weight.requires_grad:
        raise InputError(
            "with `layers: last`, the model's output must come straight from a trainable "
            "nn.Linear. End the model with one, or use `layers: all`.",
            "attack",
        )
    return logits, _kronecker(last, logit_factor(logits))


def all_layer_spectra(
    model: nn.Module, x: Tensor, rng: np.random.Generator, differentiable: bool = True
) -> tuple[Tensor, Spectra]:
    """The logits, and the curvature of every weight, at one backward pass for each class.

    Linear and plain Conv2d layers get Kronecker factors (Martens and Grosse 2015, Grosse and
    Martens 2016). Any other parameter, such as BatchNorm's, gets an unbiased estimate of its
    diagonal: each sample's gradient takes a random sign, so products of two samples average out.
    """
    logits, calls, _, others = blocks(model, x)
    targets = [call.outputs for call in calls] + others

    log_p = logits.log_softmax(dim=1, dtype=torch.promote_types(logits.dtype, torch.float32))
    signs = torch.from_numpy(rng.choice([-1.0, 1.0], tuple(logits.shape))).to(log_p)
    # The root is taken of log p: that of p has no finite slope at a confident prediction.
    p, roots = log_p.exp(), signs * (log_p / 2).exp() / sqrt(len(x))
    sums = [logits.new_zeros((), dtype=torch.float64) for _ in targets]
    for label, one_hot in enumerate(torch.eye(p.shape[1]).to(p)):
        # diag(p) - pp' is the sum over the classes of this vector's outer product with itself.
        column = (roots[:, label, None] * (one_hot - p)).to(logits.dtype)
        gradients = torch.autograd.grad(
            logits, targets, column, True, differentiable, materialize_grads=True
        )
        for index, gradient in enumerate(gradients):
            if index < len(calls):
                rows = as_rows(calls[index].layer, gradient).double()
                sums[index] = sums[index] + rows.T @ rows
            else:
                sums[index] = sums[index] + gradient.double().square().flatten()

    spectra: Spectra = dict(zip(others, sums[len(calls) :], strict=True))
    for call, output_factor in zip(calls, sums[: len(calls)], strict=True):
        spectra |= _kronecker(call, output_factor)
    return logits, spectra


def log_determinant(spectra: Spectra, samples: int, precisions: dict[Tensor, float]) -> Tensor:
    """log det(I + G / d), with G scaled from the batch to `samples`."""
    terms = [
        (values * (samples / precisions[parameter])).log1p().sum().to(parameter.device)
        for parameter, values in spectra.items()
    ]
    return torch.stack(terms).sum()


def prior_energy(precisions: dict[Tensor, float]) -> Tensor:
    """The sum of d |w|^2 over the parameters."""
    return torch.stack([d * w.square().sum() for w, d in precisions.items()]).sum()


def best_precision(
    spectra: Spectra, layer: Sequence[Tensor], samples: int, occam: float, low: float, high: float
) -> float:
    """The d in [low, high] that minimises d |w|^2 + occam x log det(I + G / d) for one layer.

    There d |w|^2 = occam x sum(g / (g + d)) over G's eigenvalues (MacKay 1992). The left side
    rises with d and the right side falls, so bisection finds the only solution.
    """
    values = samples * torch.cat([spectra[w].detach().cpu() for w in layer])
    squares = sum(float(w.detach().double().square().sum()) for w in layer)
    while high > low * (1 + 1e-4):
        middle = sqrt(low * high)
        if middle * squares < occam * float((values / (values + middle)).sum()):
            low = middle
        else:
            high = middle
    return low


def blocks(model: nn.Module, x: Tensor) -> Blocks:
    """Run the model, and sort its weights by the form that their block of G takes."""
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernels of attention have no second derivative
        logits, calls, last = _traced(model, x, (nn.Linear, nn.Conv2d))
    uses = Counter(call.layer.weight for call in calls)
    calls = [
        call
        for call in calls
        if uses[call.layer.weight] == 1 and _has_kronecker_factors(call.layer)
    ]
    factored = {parameter for call in calls for parameter in call.layer.parameters()}
    others: list[Tensor] = [p for p in model.parameters() if p.requires_grad and p not in factored]
    return Blocks(logits, calls, last, others)


def logit_factor(logits: Tensor) -> Tensor:
    """The mean of diag(p) - pp', which is the output factor of the layer that gave the logits."""
    p = logits.double().softmax(dim=1)
    return (p.sum(dim=0).diag() - p.T @ p) / len(p)


def layer_spectra(layer: nn.Linear | nn.Conv2d, a: Tensor, s: Tensor) -> Spectra:
    """A layer's spectra, from the eigenvalues `a` and `s` of its input and output factors."""
    spectra: Spectra = {layer.weight: torch.outer(a, s.to(a.device)).flatten()}
    if layer.bias is not None and layer.bias.requires_grad:
        spectra[layer.bias] = s
    return spectra


def as_rows(layer: nn.Module, values: Tensor) -> Tensor:
    """The values as a matrix, with a row for each sample and position."""
    values = values.movedim(1, -1) if isinstance(layer, nn.Conv2d) else values
    return values.flatten(end_dim=-2)


def eigenvalues(matrix: Tensor) -> Tensor:
    if len(matrix) <= SMALL_MATRIX:
        matrix = matrix.cpu()
    if not matrix.isfinite().all():  # eigvalsh would raise, and a diverged model is no crash
        return matrix.diagonal() * torch.nan
    try:
        values = torch.linalg.eigvalsh(matrix)
    except torch.linalg.LinAlgError:
        # MKL can fail on the many zero rows of dead units. A shift moves every eigenvalue alike.
        shift = matrix.detach().diagonal().max()
        values = torch.linalg.eigvalsh(matrix.diagonal_scatter(matrix.diagonal() + shift)) - shift
    return values.clamp(min=0)


def _traced(
    model: nn.Module, x: Tensor, kinds: tuple[type[nn.Module], ...]
) -> tuple[Tensor, list[Call], Call | None]:
    """The logits, the calls of these kinds of layer, and the call that gave the logits."""
    calls: list[Call] = []
    copies: list[Tensor] = []

    def record(layer: nn.Linear | nn.Conv2d, args: tuple, kwargs: dict, outputs: Tensor) -> Tensor:
        calls.append(Call(layer, args[0] if args else kwargs["input"], outputs))
        copies.append(outputs.clone())  # an in-place activation must not reach the record
        return copies[-1]

    layers = [layer for layer in model.modules() if isinstance(layer, kinds)]
    hooks = [layer.register_forward_hook(record, with_kwargs=True) for layer in layers]
    try:
        with whole_batches(model):
            logits = model(x)
    finally:
        for hook in hooks:
            hook.remove()
    last = next((call for call, copy in zip(calls, copies, strict=True) if copy is logits), None)
    return logits, calls, last if logits._version == 0 else None


def _has_kronecker_factors(layer: nn.Linear | nn.Conv2d) -> bool:
    """Whether the layer is one trainable matrix applied to rows or to zero-padded patches."""
    if type(layer) not in (nn.Linear, nn.Conv2d, CentreTapConv, NarrowShortcut):
        return False
    if not all(w is layer.bias or w is layer.weight for w in layer.parameters()):
        return False
    if isinstance(layer, nn.Conv2d) and (
        layer.groups > 1 or layer.padding_mode != "zeros" or isinstance(layer.padding, str)
    ):
        return False
    return layer.weight.requires_grad


def _kronecker(call: Call, output_factor: Tensor) -> Spectra:
    layer, inputs = call.layer, call.inputs
    if isinstance(layer, nn.Conv2d) and not isinstance(layer.padding, str):
        inputs = unfold(inputs, layer.kernel_size, layer.dilation, layer.padding, layer.stride)
    rows = as_rows(layer, inputs).double()
    # Both products have the same nonzero eigenvalues, so take the smaller.
    product = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return layer_spectra(layer, eigenvalues(product / len(rows)), eigenvalues(output_factor))
