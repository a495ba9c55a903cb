"""A code for updates, a selection, and a defence that steers whom the server asks."""

from math import ceil

import numpy as np
import torch
from pydantic import Field

import flray


class RandomK(flray.Compression):
    """Sends some values at random. Both sides draw the same places, so those cost no bytes."""

    share: float = Field(0.25, gt=0, le=1)

    def encode(self, update: torch.Tensor, context: flray.CompressionContext) -> list:
        return [update[self._places(context)]]

    def decode(self, code: list, context: flray.CompressionContext) -> torch.Tensor:
        return torch.zeros(context.size).index_copy(0, self._places(context), code[0])

    def _places(self, context: flray.CompressionContext) -> torch.Tensor:
        count = ceil(self.share * context.size)
        return torch.from_numpy(context.rng.choice(context.size, count, replace=False))


class BySamples(flray.Selection):
    """Asks clients with more samples more often."""

    def weights(self, context: flray.SelectionContext) -> np.ndarray:
        return context.samples


class BansLongUpdates(flray.Rule):
    """Leaves out an update that is far longer than the median one, and bans its sender."""

    steers = True

    factor: float = Field(3, gt=1)

    def aggregate(self, updates: torch.Tensor, context: flray.DefenseContext) -> flray.Aggregate:
        lengths = updates.double().norm(dim=1)
        kept = lengths <= self.factor * lengths.median()
        for client, is_kept in zip(context.clients, kept.tolist(), strict=True):
            if not is_kept:
                context.steer(client, 0)
        return flray.Aggregate(updates[kept].mean(dim=0), weights=kept)
