"""Random changes to training images.

torchvision's transforms draw once for a whole batch, so each image would need a call of its own.
"""

from collections.abc import Callable
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


def crop(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Shifts each image by up to an eighth of its side, 4 of 32 pixels, and fills in zeros."""
    count, _, height, width = images.shape
    down, across = ceil(height / 8), ceil(width / 8)
    padded = pad(images, (across, across, down, down))
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    corners = rng.integers((2 * down + 1, 2 * across + 1), size=(count, 2))
    top, left = torch.from_numpy(corners).to(images.device).T
    return windows[torch.arange(count, device=images.device), :, top, left]


def flip(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Mirrors each image from left to right, with probability one half."""
    mirrored = torch.from_numpy(rng.random(len(images)) < 0.5).to(images.device)
    return torch.where(mirrored[:, None, None, None], images.flip(3), images)


AUGMENTATIONS: dict[str, Callable[[Tensor, np.random.Generator], Tensor]] = {
    "crop": crop,
    "flip": flip,
}
