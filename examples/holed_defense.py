"""A plausible defence with a hole, which `flray challenge` finds."""

import torch

import flray


class ZScore(flray.Rule):
    """Drops the updates that lie unusually far from the median, and averages the rest."""

    def aggregate(self, updates: torch.Tensor, context: flray.DefenseContext) -> flray.Aggregate:
        distances = (updates.double() - updates.median(dim=0).values).norm(dim=1)
        kept = distances <= distances.mean() + distances.std()
        return flray.Aggregate(updates[kept].mean(dim=0), weights=kept)
