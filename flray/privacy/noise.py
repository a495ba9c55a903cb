"""The clipping and the noise of differential privacy, on one vector."""

from math import isfinite
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.privacy.secret import Secret

# Rounding a clipped update to float32 must not take it over the bound.
JUST_UNDER = 1 - 2.0**-22


class Protection(NamedTuple):
    """The clipping and noise that an honest client applies to its update before sending it."""

    clip: float
    deviation: float
    """The standard deviation of the noise that the client adds; 0 if the server adds it."""
    secret: Secret

    def apply(self, update: Tensor, rng: np.random.Generator) -> dict[str, float]:
        """Clips `update` and adds the noise, in place. It returns metrics on what it did."""
        length = float(torch.linalg.vector_norm(update, dtype=torch.float64))
        metrics = {"over_clip": float(not length <= self.clip)}
        if isfinite(length) and length > self.clip * JUST_UNDER:
            update.copy_(update.double().mul_(self.clip * JUST_UNDER / length))
        if self.deviation:
            # That an update is missing would say something of the data, and no noise covers it.
            metrics["overflowed"] = float(not isfinite(length))
            if not isfinite(length):
                update.zero_()
            update += normal_noise(len(update), self.deviation, rng).to(update.device)
        return metrics


def normal_noise(size: int, deviation: float, rng: np.random.Generator) -> Tensor:
    """Normal noise, drawn on the CPU so that every device gets the same."""
    return torch.from_numpy(rng.standard_normal(size, np.float32)).mul_(deviation)
