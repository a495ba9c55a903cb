"""`flray.aggregate`: one stateless defence on one matrix, with no Ray."""

from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from flray import plugins, registry
from flray.arithmetic.kernels import finite_rows
from flray.data.dataset import as_tensor
from flray.defenses.base import Rule
from flray.defenses.context import DefenseContext
from flray.defenses.counts import WeighsBySamples
from flray.errors import InputError
from flray.randomness import stream

ArrayT = TypeVar("ArrayT", np.ndarray, Tensor)


def aggregate(name: str, updates: ArrayT, weights: Any = None, **params: Any) -> ArrayT:
    """Apply the defence `name` to an n-by-d array or tensor; returns a vector of the same kind.

    `weights` are the clients' sample counts. Rows that are not finite are dropped first, as in
    a run. `f` defaults to 1, and a rule that draws random numbers always draws the same ones.
    `context.layers` names one layer, `all`.
    """
    rule = _stateless_rule(name, params)
    if weights is not None and isinstance(rule, WeighsBySamples):  # the caller is trusted
        rule = rule.model_copy(update={"trust_counts": params.get("trust_counts", True)})
    matrix = _matrix(updates)
    samples = _samples(weights, len(matrix))
    finite = finite_rows(matrix)
    if not finite.all():
        matrix, samples = matrix[finite.to(matrix.device)], samples[finite]
    if len(matrix) < rule.required_updates():
        raise InputError(
            f"{rule.title} needs at least {rule.required_updates()} finite updates with these "
            f"parameters, and got {len(matrix)}."
        )
    if not samples.any():
        raise InputError("are zero for every finite update.", "weights")
    clients = finite.nonzero().flatten().tolist()
    context = DefenseContext(round=1, rng=stream(0, "defense"), clients=clients, samples=samples)
    context.layers = {"all": slice(0, matrix.shape[1])}
    result = rule.apply(matrix, context).update.clone()
    if isinstance(updates, Tensor):
        return result.to(updates.dtype) if updates.is_floating_point() else result
    half = getattr(updates, "dtype", None) == np.float16
    return result.numpy().astype(np.float16) if half else result.numpy()


def _stateless_rule(name: str, params: dict[str, Any]) -> Rule:
    plugins.begin_run()
    rule = registry.build("defense", {**params, "name": name}, Path.cwd())
    parts: tuple[Any, ...] = (rule, *rule.steps) if isinstance(rule, Rule) else ()
    if not parts or rule.needs_model or any(p.stateful or p.needs_holdout for p in parts):
        raise InputError(
            f"{rule.title} needs a run's state from earlier rounds, its clients' reports, its "
            "model or its holdout. Use flray.run."
        )
    return rule


def _matrix(updates: Any) -> Tensor:
    if isinstance(updates, Tensor):
        matrix = updates.detach()
    else:
        try:
            matrix = as_tensor(np.ascontiguousarray(updates))
        except (TypeError, ValueError) as error:
            raise InputError(f"must be an n-by-d matrix of numbers: {error}", "updates") from None
    if matrix.is_complex():
        raise InputError("must be real numbers.", "updates")
    if matrix.dim() != 2 or 0 in matrix.shape:
        raise InputError(f"must be n-by-d, not of shape {tuple(matrix.shape)}.", "updates")
    if not matrix.is_floating_point():
        return matrix.double()
    return matrix.float() if matrix.element_size() < 4 else matrix.contiguous()


def _samples(weights: Any, count: int) -> Tensor:
    if weights is None:
        return torch.ones(count, dtype=torch.float64)
    listed = weights.tolist() if hasattr(weights, "tolist") else weights
    samples = torch.tensor(listed, dtype=torch.float64)
    if samples.shape != (count,) or not (samples.isfinite() & (samples >= 0)).all():
        raise InputError(f"must be {count} finite numbers of zero or more.", "weights")
    return samples
