"""A task with its own loss and its own headline score, for which lower is better."""

import torch
from torch import Tensor

import flray


class Ordinal(flray.Task):
    """For classes that have an order, such as grades: a guess that is far off costs more."""

    scores = (
        flray.Score("mae", better="lower", title="Mean absolute error"),
        flray.Score("within_one", better="higher", title="Off by one at most", is_share=True),
    )

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return (self._guess(output) - y).square().mean() / output.shape[1]

    def tally(self, output: Tensor, y: Tensor) -> dict[str, Tensor]:
        """Sums over the batch. flray adds up all batches, and divides by the number of samples."""
        errors = (self._guess(output) - y).abs()
        return {"mae": errors.sum(), "within_one": (errors <= 1).sum()}

    def _guess(self, output: Tensor) -> Tensor:
        """The expected class."""
        return (output.softmax(dim=1) * torch.arange(output.shape[1], device=output.device)).sum(1)
