"""The base class of steps."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from flray.arithmetic.kernels import add_noise
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Component
from flray.defenses.context import DefenseContext
from flray.errors import CellError


class Mixed(NamedTuple):
    updates: Tensor
    mixing: Tensor | None = None
    """Row i holds each input's share in output i, in float64 on the CPU. None: row for row."""


class Step(Component):
    """Turns the round's updates into the ones that the rule sees."""

    keeps_senders: ClassVar[bool] = True
    """Output i still stands for sender i."""
    stateful: ClassVar[bool] = False
    """It remembers earlier rounds in `state`, so `flray.aggregate` refuses it."""
    tracks_clients: ClassVar[bool] = False
    """It remembers each client, so no step before it may merge senders."""
    needs_holdout: ClassVar[bool] = False

    def minimum_inputs(self, outputs: int) -> int:
        """The fewest updates from which this step makes `outputs` updates."""
        return outputs

    @abstractmethod
    def transform(self, updates: Tensor, context: DefenseContext) -> Tensor | Mixed:
        """New updates, row for row or with their mixing. The input must stay unchanged."""

    def finish(self, update: Tensor, context: DefenseContext) -> Tensor:
        """A last word on the rule's result, such as added noise."""
        return update


class MatrixStep(Step):
    """A step that is written in the operations of `UpdateMatrix`, and so runs on a span as well."""

    mixes: ClassVar[bool] = True

    @property
    def noise_deviation(self) -> float:
        """Of the Gaussian noise that it adds to the rule's result."""
        return 0.0

    @abstractmethod
    def on_matrix(
        self, rows: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        """The new rows, and their mixing."""

    def transform(self, updates: Tensor, context: DefenseContext) -> Mixed:
        rows, mixing = self.on_matrix(UpdateMatrix(updates), context)
        return Mixed(rows.matrix(), mixing)

    def finish(self, update: Tensor, context: DefenseContext) -> Tensor:
        return add_noise(update, self.noise_deviation, context.rng)


def checked_transform(step: Step, updates: Tensor, context: DefenseContext) -> Mixed:
    result = step.transform(updates, context)
    rows, mixing = result if isinstance(result, tuple) else (result, None)
    shape, (count, width) = tuple(getattr(rows, "shape", ())), updates.shape
    if len(shape) != 2 or not shape[0] or shape[1] != width:
        raise CellError(f"{step.title}.transform must return rows of {width} values, not {shape}.")
    if mixing is not None:
        mixing = torch.as_tensor(mixing, dtype=torch.float64, device="cpu")
        if mixing.shape != (shape[0], count):
            raise CellError(f"{step.title}'s mixing must be {shape[0]} by {count}.")
    return Mixed(torch.as_tensor(rows).detach().to(updates), mixing)
