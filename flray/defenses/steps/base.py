"""The base classes of steps, which transform a round's updates before the rule sees them."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from flray.arithmetic.matrix import UpdateMatrix
from flray.capabilities import defining, keeping, promise
from flray.component import Component
from flray.defenses.context import DefenseContext
from flray.errors import CellError


class Mixed(NamedTuple):
    """A step's result: the new updates, and how they are made of the old ones."""

    updates: Tensor
    mixing: Tensor | None = None
    """Row i holds each input's share in output i, in float64 on the CPU. None means that
    output i comes from input i alone."""


class Step(Component):
    """Turns the round's updates into the ones that the rule sees."""

    keeps_senders: ClassVar[bool] = True
    """Output i still stands for sender i."""
    stateful: ClassVar[bool] = False
    """It remembers earlier rounds in `state`, so `flray.aggregate` refuses it."""
    tracks_clients: ClassVar[bool] = False
    """It remembers each client, so no step before it may merge clients."""
    needs_holdout: ClassVar[bool] = False
    steers: ClassVar[bool] = False
    """It calls `context.steer`, and so has a say in who is asked to train."""
    works_on_matrix: ClassVar[bool] = False
    """It needs only the methods of `UpdateMatrix`, and not all the updates in one tensor."""
    mixes: ClassVar[bool] = False
    """It works on an `UpdateMatrix`, and each output is a weighted sum of several inputs."""
    only_sums_buckets: ClassVar[bool] = promise(False)
    """It is `bucketing`, whose sums can be taken on ciphertexts. It is not inherited."""
    defines_finish: ClassVar[bool] = defining("finish")

    @property
    def changes_result(self) -> bool:
        """Whether `finish` has anything to do."""
        return self.defines_finish

    def minimum_inputs(self, outputs: int) -> int:
        """The fewest updates from which this step makes `outputs` updates."""
        return outputs

    @abstractmethod
    def transform(self, updates: Tensor, context: DefenseContext) -> Tensor | Mixed:
        """New updates, row for row or with their mixing. The input must stay unchanged."""

    def finish(self, update: Tensor, context: DefenseContext) -> Tensor:
        """Change the rule's result, for example by adding noise."""
        return update

    def transform_matrix(
        self, updates: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        """Calls `transform` and checks its result. It returns the new updates and their mixing."""
        result = self.transform(tensor := updates.matrix(), context)
        rows, mixing = result if isinstance(result, tuple) else (result, None)
        shape, (count, width) = tuple(getattr(rows, "shape", ())), tensor.shape
        if len(shape) != 2 or not shape[0] or shape[1] != width:
            raise CellError(
                f"{self.title}.transform must return rows of {width} values, not {shape}."
            )
        if mixing is not None:
            mixing = torch.as_tensor(mixing, dtype=torch.float64, device="cpu")
            if mixing.shape != (shape[0], count):
                raise CellError(f"{self.title}'s mixing must be {shape[0]} by {count}.")
        return UpdateMatrix(torch.as_tensor(rows).detach().to(tensor)), mixing


class MatrixStep(Step):
    """A step written with the methods of `UpdateMatrix`, so it also runs on shards and shares."""

    works_on_matrix = keeping("transform")
    mixes = True

    @abstractmethod
    def on_matrix(
        self, updates: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        """The new updates, and their mixing as in `Mixed`."""

    def transform(self, updates: Tensor, context: DefenseContext) -> Mixed:
        result, mixing = self.on_matrix(UpdateMatrix(updates), context)
        return Mixed(result.matrix(), mixing)

    def transform_matrix(
        self, updates: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        if self.works_on_matrix:
            return self.on_matrix(updates, context)
        return super().transform_matrix(updates, context)
