"""Tells whether a model's outputs are probabilities, and makes logits of those."""

from typing import Any, Literal

import torch
from torch import Tensor

from flray.errors import InputError

Activation = Literal["softmax", "sigmoid"]

# Steps after which a probability can still be one, by the names of their gradients.
PASSING = (
    *("View", "UnsafeView", "Squeeze", "Unsqueeze", "Reshape", "Select", "Slice", "Transpose"),
    *("Permute", "Clone", "ToCopy", "Alias", "Clamp", "Cat", "Stack", "Mean", "Sum", "Rsub"),
    *("ConstantPad", "AddBackward", "MulBackward", "DivBackward"),
)
ROUNDING = 1e-3


def ending_of(output: Tensor, weights: list[Tensor]) -> Activation | None:
    """From an output with its gradient's graph. A log-softmax has none: it is its own logits."""
    last, rows = _last_steps(output), output.double().reshape(len(output), -1)
    is_wide, is_in_range = rows.shape[1] > 1, bool(((rows >= 0) & (rows <= 1 + ROUNDING)).all())
    sums = rows.sum(dim=1)
    if is_wide and is_in_range and _are_one(sums) and (last == {"Softmax"} or _stay(sums, weights)):
        return "softmax"
    if last == {"Sigmoid"}:
        return "sigmoid" if is_in_range else None  # stretched, it bounds the logits
    is_log_softmax = _name(output.grad_fn) == "LogSoftmax"
    if is_log_softmax and is_wide and _are_one(rows.exp().sum(dim=1)):
        return None
    if last == {"Softmax"} or is_log_softmax or (last == {"LogSigmoid"} and not is_wide):
        raise InputError(
            f"ends in a {last.pop()} that does not give each sample's probabilities of the "
            "classes. Remove it, so that the model returns logits.",
            "model",
        )
    return None


def logits_from(probabilities: Tensor, ending: Activation) -> Tensor:
    """With the same cross-entropy. A probability that rounds to 0 stays finite."""
    tiny = torch.finfo(probabilities.dtype).tiny
    logs = probabilities.clamp(min=tiny).log()
    return logs if ending == "softmax" else logs - (1 - probabilities).clamp(min=tiny).log()


def _are_one(sums: Tensor) -> bool:
    return bool(((sums - 1).abs() < ROUNDING).all())


def _stay(sums: Tensor, weights: list[Tensor]) -> bool:
    """Logits may start at the classes' shares, but then a change of the weights moves their sum."""
    if not sums.requires_grad:
        return False
    slopes = torch.autograd.grad(sums.mean(), weights, allow_unused=True, retain_graph=True)
    return all(slope is None or slope.to_dense().abs().max() < 0.1 for slope in slopes)


def _last_steps(output: Tensor) -> set[str]:
    found: set[str] = set()
    waiting: list[Any] = [output.grad_fn]
    seen = {None}
    while waiting:
        if (step := waiting.pop()) in seen:
            continue
        seen.add(step)
        if type(step).__name__.startswith(PASSING):
            waiting += [earlier for earlier, _ in step.next_functions]
        else:
            found.add(_name(step))
    return found


def _name(step: Any) -> str:
    return type(step).__name__.partition("Backward")[0]
