"""The scaled sign."""

import numpy as np
import torch
from torch import Tensor

from flray.compression.base import Code, Compression, CompressionContext


class Sign(Compression):
    """Sends one bit for each value, and one scale: their mean magnitude. Zero is positive."""

    name = "sign"
    source = "Karimireddy et al. 2019"
    is_projection = True

    def encode(self, update: Tensor, context: CompressionContext) -> Code:
        values = update.numpy()
        return [np.packbits(values < 0), np.float32(abs(values).mean(dtype=np.float64))]

    def decode(self, code: Code, context: CompressionContext) -> Tensor:
        packed, scale = code
        signs = 1 - 2 * np.unpackbits(packed, count=context.size).view(np.int8)
        return torch.from_numpy(signs * scale)
