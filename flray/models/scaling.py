"""Layers that scale the inputs inside the model, so that the saved model takes them raw."""

import numpy as np
import torch
from torch import Tensor, nn

from flray.data.dataset import Shift

FLOAT64_BUFFERS = ("float64_offset", "float64_divisor")
"""The only tensors of a network that are not narrowed to float32."""


class Standardize(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, mean: np.ndarray, spread: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("spread", torch.tensor(spread, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.spread


class Normalize(Standardize):
    """Standardises each channel of an image."""


class Narrow(nn.Module):
    """Shifts and scales raw float64 rows as the loader did, so that float32 keeps their digits."""

    float64_offset: Tensor
    float64_divisor: Tensor

    def __init__(self, shift: Shift) -> None:
        super().__init__()
        self.register_buffer("float64_offset", torch.tensor(shift.offset), persistent=False)
        self.register_buffer("float64_divisor", torch.tensor(shift.divisor), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.float64_offset) / self.float64_divisor).float()


class Widen(Narrow):
    """Turns loaded rows back into raw ones, for a saved model that has its own `Narrow`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.double() * self.float64_divisor + self.float64_offset
