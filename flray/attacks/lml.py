"""The Laplace marginal likelihood (LML) attack."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import geometric_mean
from typing import Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from flray.attacks import laplace, laplace_dense, laplace_probes
from flray.attacks.base import ClientContext
from flray.attacks.label_flip import Mislabelling
from flray.attacks.line import AutoWord

# A pass over all of a client's data could cost more than a short round of training.
SAMPLES_AFTER_TRAINING = 128
LEAST_PRECISION = 1e-6
DENSE_PROBES = 4

_tried: WeakKeyDictionary[nn.Module, dict[bool, bool]] = WeakKeyDictionary()


class Lml(Mislabelling):
    """Gives half its samples a random wrong label, and trains on the Laplace marginal likelihood.

    With N samples and prior precision d, the loss is mean cross-entropy + (d |w|^2 + `occam` x
    log det(I + G/d)) / 2N, G being the batch's generalised Gauss-Newton matrix scaled to N. The
    paper names neither G's approximation nor the prior, hence `mode` and `probes`.

    After training it logs the three terms, on up to 128 of its samples: `fit` (the
    cross-entropy), `prior` (d |w|^2 / 2N) and `occam` (log det / 2N, not scaled by `occam`).
    """

    name = "lml"
    source = "Barros, Murai and Ramos 2023"
    revision = 2

    mode: Literal["loss", "evidence"] = "loss"
    """`loss` sends the gradient through the log-determinant. `evidence` (Immer et al. 2021) trains
    without that term, then sets each of `layers` to the precision, at most N, that minimises the
    whole loss; the attacker trains with it the next time it takes part."""
    layers: Literal["last", "all"] = "all"
    """The weights that G covers, by Kronecker factors; the prior always covers all. `all` is the
    paper's, and estimates the diagonal for layers other than Linear and Conv2d. On a model that
    torch cannot differentiate so, it covers the last layer, and logs `last_layer_only`. `last`
    needs a model that ends in nn.Linear. On resnet18 `all` gives very long updates, which a filter
    finds easily; those of `occam: 0.01` are of an honest length."""
    probes: PositiveInt | AutoWord | None = "auto"
    """For `layers: all`: this many backward passes, each for a random mixture of the classes, and
    256 of a convolution's patches for each. `auto` is 4 for a model of linear layers and 1 for any
    other. More come nearer to the exact form, null, which takes a pass for each class. The
    log-determinant comes out low, also in the logged `occam` and the tuning of `evidence`, and on
    the mlp the attack harms a little less."""
    occam: NonNegativeFloat = 1.0
    """Scales the log-determinant. 0 is the control that keeps only the prior; under `evidence`
    nothing then holds the tuned precisions up, and they fall to almost zero."""
    prior_precision: PositiveFloat = 1.0
    """d, the inverse variance of each weight's normal prior; under `evidence`, its first value."""

    @model_validator(mode="after")
    def _probes_need_all_layers(self) -> Self:
        if isinstance(self.probes, int) and self.layers == "last":
            raise ValueError(
                "`probes` needs `layers: all`: the last layer has no backward passes to save."
            )
        return self

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, context: ClientContext) -> Tensor:
        has_log_det = self.mode == "loss" and self.occam
        probes = self._probes(model, x)
        if has_log_det and probes and (dense := laplace_dense.parameters_of(model, x)):
            objective = laplace_dense.LossTerms(
                context.samples, self.prior_precision, self.occam, probes
            )
            return laplace_dense.loss(dense, x, y, objective, context.rng)
        precisions = self._precisions(model, context)
        penalty = laplace.prior_energy(precisions)
        if has_log_det:
            logits, spectra = self._spectra(model, x, context, differentiable=True)
            log_det = laplace.log_determinant(spectra, context.samples, precisions)
            penalty = penalty + self.occam * log_det.to(penalty.dtype)
        else:
            logits = model(x)
        return cross_entropy(logits, y) + penalty / (2 * context.samples)

    def after_training(self, x: Tensor, y: Tensor, context: ClientContext) -> None:
        model, samples = context.network.module, context.samples
        chosen = context.rng.permutation(len(y))[:SAMPLES_AFTER_TRAINING]
        rows = torch.from_numpy(chosen).to(y.device)
        with (
            _training_mode_keeping_buffers(model, len(rows)),
            torch.set_grad_enabled(self.layers == "all"),
        ):
            logits, spectra = self._spectra(model, x[rows], context, differentiable=False)
        with torch.no_grad():
            precisions = self._precisions(model, context)
            log_det = laplace.log_determinant(spectra, samples, precisions)
            context.log("fit", cross_entropy(logits, y[rows]))
            context.log("prior", laplace.prior_energy(precisions) / (2 * samples))
            context.log("occam", log_det / (2 * samples))
        if self.mode == "evidence" and log_det.isfinite():
            self._tune(model, spectra, context)

    def _spectra(
        self, model: nn.Module, x: Tensor, context: ClientContext, differentiable: bool
    ) -> tuple[Tensor, laplace.Spectra]:
        if self.layers == "last":
            return laplace.last_layer_spectra(model, x)
        if not _can_cover_all(model, x, differentiable=self.mode == "loss"):
            context.log("last_layer_only", 1)
            return laplace.last_layer_spectra(model, x)
        if probes := self._probes(model, x):
            return laplace_probes.spectra(model, x, probes, context.rng, differentiable)
        return laplace.all_layer_spectra(model, x, context.rng, differentiable)

    def _probes(self, model: nn.Module, x: Tensor) -> int | None:
        if self.layers == "last":
            return None
        if not isinstance(self.probes, str):
            return self.probes
        weighted = (layer for layer in model.modules() if list(layer.parameters(recurse=False)))
        is_dense = x.is_floating_point() and all(isinstance(each, nn.Linear) for each in weighted)
        return DENSE_PROBES if is_dense else 1

    def _precisions(self, model: nn.Module, context: ClientContext) -> dict[Tensor, float]:
        tuned = context.state.get("precisions", {})
        return {
            weights: tuned.get(name, self.prior_precision)
            for name, layer in _layers(model).items()
            for weights in layer
        }

    def _tune(self, model: nn.Module, spectra: laplace.Spectra, context: ClientContext) -> None:
        samples = context.samples
        # Above N the prior is a weight decay above 1, under which SGD may diverge.
        tuned = {
            name: laplace.best_precision(
                spectra, layer, samples, self.occam, LEAST_PRECISION, samples
            )
            for name, layer in _layers(model).items()
            if all(weights in spectra for weights in layer)
        }
        context.state["precisions"] = tuned
        context.log("tuned_precision", geometric_mean(tuned.values()))


def _can_cover_all(model: nn.Module, x: Tensor, differentiable: bool) -> bool:
    """Tries `layers: all` once, the only way to learn if torch has the second derivatives."""
    found = _tried.setdefault(model, {})
    if differentiable not in found:
        x, rng = x[:2], np.random.default_rng(0)
        gpus = [x.device] if x.is_cuda else []
        with torch.random.fork_rng(gpus), _training_mode_keeping_buffers(model, len(x)):
            try:
                _, spectra = laplace_probes.spectra(model, x, 1, rng, differentiable)
                if differentiable:
                    total = torch.stack([values.sum().cpu() for values in spectra.values()]).sum()
                    torch.autograd.grad(total, list(spectra), allow_unused=True)
                found[differentiable] = True
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:
                found[differentiable] = False
    return found[differentiable]


@contextmanager
def _training_mode_keeping_buffers(model: nn.Module, batch_size: int) -> Iterator[None]:
    """Run the model as training does, and then put BatchNorm's buffers back."""
    was_training, before = model.training, [buffer.clone() for buffer in model.buffers()]
    model.train(batch_size > 1)
    try:
        yield
    finally:
        model.train(was_training)
        for buffer, value in zip(model.buffers(), before, strict=True):
            buffer.copy_(value)


def _layers(model: nn.Module) -> dict[str, list[Tensor]]:
    """The trainable parameters, by the name of the module that holds them."""
    layers: dict[str, list[Tensor]] = {}
    for name, weights in model.named_parameters():
        if weights.requires_grad:
            layers.setdefault(name.rpartition(".")[0], []).append(weights)
    return layers
