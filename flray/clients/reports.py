"""What a client tells the server about its update: its length, and how it turns the model."""

from collections.abc import Mapping
from functools import cached_property
from math import isfinite, nan, sqrt

from torch import Tensor

from flray.arithmetic.kernels import cosine_after, squares_and_dots
from flray.defenses.context import Report


class Reporter:
    """Measures updates against one global model.

    Honest cosines are all near 1, so they are formed in float64, from the update's own products.
    """

    def __init__(self, model: Tensor, parameters: int, buffers: tuple[slice, ...] = ()) -> None:
        """`buffers` are the places of the tensors whose lengths are to be reported."""
        self._model = model[:parameters].clone()  # an attack may write into the one that it has
        self._parameters, self._buffers = parameters, buffers

    @cached_property
    def _model_square(self) -> float:
        return squares_and_dots(self._model[None], self._model)[0][0]

    def against(self, model: Tensor) -> "Reporter":
        """The same reporter for another global model."""
        return Reporter(model, self._parameters, self._buffers)

    def report(self, client: int, samples: int, update: Tensor) -> Report:
        return self.reports({client: samples}, update[None])[0]

    def reports(self, samples: Mapping[int, int], updates: Tensor) -> list[Report]:
        """Of these clients, each with its samples and a row of `updates`.

        An update that is not finite, in its buffers either, gets a report that is not.
        """
        own, buffers, reports = updates, None, []
        if updates.shape[1] != self._parameters:
            own, buffers = updates.tensor_split([self._parameters], dim=1)
        measured = zip(samples.items(), squares_and_dots(own, self._model), strict=True)
        for row, ((client, count), (square, along)) in enumerate(measured):
            if not isfinite(square) or (buffers is not None and not buffers[row].isfinite().all()):
                reports.append(Report(client, count, nan, nan))
                continue
            parts = () if buffers is None else (buffers[row, place] for place in self._buffers)
            lengths = tuple(float(part.double().norm()) for part in parts)
            cosine = cosine_after(self._model_square, along, square)
            reports.append(Report(client, count, cosine, sqrt(square), lengths))
        return reports
