"""The curvature of every weight from a few random probes, in place of a pass for each class.

A probe is a random vector whose covariance is diag(p) - pp'. Unlike a sampled class it is smooth
in the weights, so the gradient flows through p. The Kronecker factors are unbiased, but the
log-determinant is concave in them and so comes out low, the less so the more probes there are.
"""

from math import sqrt

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from flray.attacks import laplace

# Bounds the size of a convolution's eigenproblem, whose cost is cubic.
PATCHES_PER_PROBE = 256


def spectra(
    model: nn.Module, x: Tensor, probes: int, rng: np.random.Generator, differentiable: bool = True
) -> tuple[Tensor, laplace.Spectra]:
    """The logits, and an estimate of what `laplace.all_layer_spectra` gives."""
    logits, calls, last, others = laplace.blocks(model, x)
    targets = [call.outputs for call in calls if call is not last] + others
    passes = [
        torch.autograd.grad(logits, targets, probe, True, differentiable, materialize_grads=True)
        for probe in (_probes(logits, probes, rng) if targets else ())
    ]
    gradients = dict(zip(targets, zip(*passes, strict=True), strict=True))

    found: laplace.Spectra = {
        weights: torch.stack(gradients[weights]).double().square().sum(dim=0).flatten()
        for weights in others
    }
    for call in calls:
        if call is last:
            s = laplace.eigenvalues(laplace.logit_factor(logits))
        else:
            rows = [laplace.as_rows(call.layer, gradient) for gradient in gradients[call.outputs]]
            s = _gram_eigenvalues(torch.cat(rows) if probes > 1 else rows[0])
        inputs = _input_rows(call, PATCHES_PER_PROBE * probes, rng)
        found |= laplace.layer_spectra(call.layer, _gram_eigenvalues(inputs) / len(inputs), s)
    return logits, found


def signs(probes: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """A random sign for each probe, sample and class, scaled so that sums of squares are means."""
    return np.where(rng.random((probes, *shape)) < 0.5, -1.0, 1.0) / sqrt(probes * shape[0])


def _probes(logits: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """The exact form's vectors for the classes, summed with random signs, `count` times."""
    log_p = logits.log_softmax(dim=1, dtype=torch.promote_types(logits.dtype, torch.float32))
    roots = torch.from_numpy(signs(count, logits.shape, rng)).to(log_p) * (log_p / 2).exp()
    return (roots - log_p.exp() * roots.sum(dim=2, keepdim=True)).to(logits.dtype)


def _input_rows(call: laplace.Call, most: int, rng: np.random.Generator) -> Tensor:
    """A linear layer's inputs, or at most `most` of a convolution's patches, drawn at random."""
    layer = call.layer
    if not isinstance(layer, nn.Conv2d) or isinstance(layer.padding, str):
        return laplace.as_rows(layer, call.inputs)
    above, beside = layer.padding
    pixels = pad(call.inputs.movedim(1, -1), (0, 0, beside, beside, above, above))
    grid = (len(call.outputs), *call.outputs.shape[2:])
    total = int(np.prod(grid))
    sample, row, column = np.unravel_index(rng.choice(total, min(most, total), False), grid)
    down, across = np.indices(layer.kernel_size).reshape(2, -1)
    places = np.ravel_multi_index(
        (
            sample[:, None],
            row[:, None] * layer.stride[0] + down * layer.dilation[0],
            column[:, None] * layer.stride[1] + across * layer.dilation[1],
        ),
        pixels.shape[:3],
    )
    # A look-up, since unfolding would copy every patch and not only the chosen ones.
    return embedding(torch.from_numpy(places).to(pixels.device), pixels.flatten(0, 2)).flatten(1)


def _gram_eigenvalues(rows: Tensor) -> Tensor:
    """The squares of the singular values, in float64."""
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
    with torch.autocast(rows.device.type, enabled=False):
        product = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return laplace.eigenvalues(product.double())
