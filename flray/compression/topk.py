"""Top-k sparsification."""

from math import ceil

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from flray.component import share_of
from flray.compression.base import Code, Compression, CompressionContext


class TopK(Compression):
    """Sends only the values of the greatest magnitude, with their places.

    The places are indices of 1, 2 or 4 bytes, or a mask of one bit for each value. The shortest
    form is sent, which for a share near 1 is the whole vector with zeros in it.
    """

    name = "topk"
    source = "Stich, Cordonnier and Jaggi 2018"
    is_projection = True

    share: float = Field(0.01, gt=0, le=1)
    """Of the values in an update, rounded up."""

    @property
    def is_lossless(self) -> bool:  # type: ignore[override]
        return self.share == 1

    def encode(self, update: Tensor, context: CompressionContext) -> Code:
        values = update.numpy()
        mask = _greatest(abs(values), ceil(share_of(self.share, len(values))))
        places = np.flatnonzero(mask)
        kept, indices = values[places], places.astype(np.min_scalar_type(len(values) - 1))
        where = indices if indices.nbytes < ceil(len(mask) / 8) else np.packbits(mask)
        if kept.nbytes + where.nbytes < values.nbytes:
            return [kept, where]
        return [np.where(mask, values, 0)]

    def decode(self, code: Code, context: CompressionContext) -> Tensor:
        if len(code) == 1:
            return torch.from_numpy(code[0])
        (kept, where), values = code, np.zeros(context.size, np.float32)
        if where.nbytes == ceil(context.size / 8):
            where = np.unpackbits(where, count=context.size).view(bool)
        values[where] = kept
        return torch.from_numpy(values)


def _greatest(sizes: np.ndarray, count: int) -> np.ndarray:
    """A mask of so many. Ties go by position, so that the choice is the same on every processor."""
    bound = np.partition(sizes, -count)[-count]
    mask = sizes > bound
    mask[np.flatnonzero(sizes == bound)[: count - np.count_nonzero(mask)]] = True
    return mask
