"""What a client tells the server about its update: its length, and how it turns the model."""

from math import isfinite, nan, sqrt

import torch
from torch import Tensor

from flray.arithmetic.kernels import cosine_after
from flray.defenses.context import Report


class Reporter:
    """Measures updates against one global model.

    Honest cosines are all near 1, so they are formed in float64, from the update's own products.
    Those are float64 too, unless the reports are `for_log_only`: float32 is much faster.
    """

    def __init__(
        self,
        model: Tensor,
        parameters: int,
        for_log_only: bool = False,
        buffers: tuple[slice, ...] = (),
    ) -> None:
        """`buffers` are the places of the tensors whose lengths are to be reported."""
        # A copy, since a float32 product rounds by where in memory its vectors start.
        self._model, self._wide_model = model[:parameters].clone(), model[:parameters].double()
        self._model_square = float(self._wide_model @ self._wide_model)
        self._wide = torch.empty_like(self._wide_model)
        self._for_log_only, self._buffers = for_log_only, buffers

    def against(self, model: Tensor) -> "Reporter":
        """The same reporter for another global model."""
        return Reporter(model, len(self._model), self._for_log_only, self._buffers)

    def report(self, client: int, samples: int, update: Tensor) -> Report:
        """An update that is not finite, in its buffers either, gets a report that is not."""
        own, buffers, has_buffers = update, update, update.shape != self._model.shape
        if has_buffers:
            own, buffers = update.tensor_split([len(self._model)])
        square = along = nan
        if self._for_log_only:
            square, along = float(own @ own), float(own @ self._model)
        if not isfinite(square + along):
            wide = self._wide.copy_(own)
            square, along = float(wide @ wide), float(wide @ self._wide_model)
        if not isfinite(square) or (has_buffers and not buffers.isfinite().all()):
            return Report(client, samples, nan, nan)
        lengths = [buffers[place].double().norm() for place in self._buffers if has_buffers]
        cosine = cosine_after(self._model_square, along, square)
        return Report(client, samples, cosine, sqrt(square), tuple(map(float, lengths)))
