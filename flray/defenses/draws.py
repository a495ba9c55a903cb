"""The random draws of rules and steps. An attack's tries of a round all get the same ones."""

import numpy as np
import torch
from torch import Tensor

from flray.defenses.context import DefenseContext, once


def random_columns(width: int, count: int, context: DefenseContext) -> np.ndarray:
    """`count` columns drawn without replacement, in order, or all if there are fewer."""

    def draw() -> np.ndarray:
        return np.sort(context.rng.choice(width, min(count, width), replace=False))

    return once(context, ("columns", width, count), draw)


def add_noise(update: Tensor, deviation: float, context: DefenseContext) -> Tensor:
    """`update` plus Gaussian noise, drawn on the CPU so that every device gets the same."""
    if not deviation:
        return update
    noise = once(context, ("noise", len(update)), lambda: context.rng.standard_normal(len(update)))
    return update + torch.from_numpy(deviation * noise).to(update)
