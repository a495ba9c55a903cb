"""The two kinds of defence: a rule reads the updates, a selector only the clients' reports."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import ValidationInfo, field_serializer, field_validator, model_validator
from torch import Tensor

from flray import registry
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Component, Need, Sizes
from flray.defenses.context import DefenseContext, Operation, Report
from flray.defenses.steps.base import Step
from flray.errors import CellError


class Aggregate(NamedTuple):
    update: Tensor
    weights: Tensor | None = None
    """Each update's say in the result, at any scale; zero means left out. It scores detection,
    and says whose BatchNorm buffers count. A coordinate-wise rule has none."""


class Choice(NamedTuple):
    """An `Aggregate` whose update, the one row of `result`, may not have been formed yet."""

    result: UpdateMatrix
    weights: Tensor | None = None


class Defense(Component):
    """A field `f` that the config leaves out gets max(1, ceil(malicious x per_round))."""

    @property
    def reads_updates(self) -> bool:
        """Such a defence cannot work under one key, unless it begins with buckets."""
        return False

    @property
    def needs(self) -> frozenset[Operation]:
        """A cell applies if its kind of updates offers these."""
        return frozenset({Operation.MATRIX if self.reads_updates else Operation.WEIGHTED_SUM})

    def minimum_updates(self) -> int:
        """The precondition on a round's size."""
        return 1

    def required_updates(self) -> int:
        """A round with fewer updates is skipped and counted."""
        return self.minimum_updates()


class Selector(Defense):
    """Chooses the weights of a sum from the clients' reports, so it works under encryption."""

    @abstractmethod
    def select(self, reports: list[Report], context: DefenseContext) -> Sequence[float]:
        """A weight of zero or more for each report, at any scale. All zeros skip the round."""

    def accept(self, step_norm: float, selected: list[Report], context: DefenseContext) -> bool:
        """Whether to apply the sum, once the clients have decrypted it and told its length."""
        return True


class Rule(Defense):
    """Reads the n-by-d matrix of updates, all finite, and returns one update."""

    needs_holdout: ClassVar[bool] = False
    needs_model: ClassVar[bool] = False
    stateful: ClassVar[bool] = False
    """It remembers earlier rounds in `state`, so `flray.aggregate` refuses it."""
    tracks_clients: ClassVar[bool] = False
    """It remembers each client, so no step before it may merge senders."""

    steps: tuple[Step, ...] = ()
    """Steps that transform the updates first, in order."""

    @field_validator("steps", mode="before")
    @classmethod
    def _build_steps(cls, specs: Any, info: ValidationInfo) -> tuple[Step, ...]:
        listed = specs if isinstance(specs, list | tuple) else [specs] if specs else []
        return tuple(registry.build("step", spec, info.context or Path()) for spec in listed)

    @field_serializer("steps")
    def _step_specs(self, steps: tuple[Step, ...]) -> list[dict[str, Any]]:
        return [step.spec() for step in steps]

    @model_validator(mode="after")
    def _senders_survive(self) -> Self:
        parts: tuple[Step | Rule, ...] = (*self.steps, self)
        for place, step in enumerate(self.steps, 1):
            tracker = next((part for part in parts[place:] if part.tracks_clients), None)
            if tracker and not step.keeps_senders:
                raise ValueError(
                    f"{tracker.title} follows each client, but {step.title} merges clients. "
                    "Remove that step."
                )
        return self

    @property
    def reads_updates(self) -> bool:
        return True

    @property
    def needs(self) -> frozenset[Operation]:
        from flray.defenses.chain import reads_coordinates

        if self.reads_updates and not reads_coordinates(self):
            return frozenset(Operation) - {Operation.MATRIX}
        return super().needs

    def memory_needed(self, sizes: Sizes) -> Need:
        """For a plugin that does not say: a vector for each client that it tracks."""
        return Need(kept=sizes.clients * sizes.vector * self.tracks_clients)

    def required_updates(self) -> int:
        count = self.minimum_updates()
        for step in reversed(self.steps):
            count = step.minimum_inputs(count)
        return count

    @abstractmethod
    def aggregate(self, updates: Tensor, context: DefenseContext) -> Tensor | Aggregate:
        """The combined update, with weights if it has any. The input must stay unchanged."""

    def apply(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        """The steps and then the rule, with the weights traced back to the clients."""
        from flray.defenses.chain import run_chain

        result, weights = run_chain(self, UpdateMatrix(updates), context)
        return Aggregate(result.vector(), weights)


class MatrixRule(Rule):
    """A rule that is written in the operations of `UpdateMatrix`, and so runs on a span as well."""

    ranks_coordinates: ClassVar[bool] = False
    """It calls `trimmed_mean` or reads the stored rows. All else follows from inner products, which
    is what two servers offer."""

    @abstractmethod
    def on_matrix(self, rows: UpdateMatrix, context: DefenseContext) -> Choice: ...

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Tensor | Aggregate:
        result, weights = self.on_matrix(UpdateMatrix(updates), context)
        return result.vector() if weights is None else Aggregate(result.vector(), weights)


def checked_weights(defense: Defense, weights: Any, count: int) -> Tensor:
    """`weights` as float64 on the CPU, if they are fit to be a round's weights."""
    checked = torch.as_tensor(weights, dtype=torch.float64, device="cpu")
    if checked.shape != (count,) or not (checked.isfinite() & (checked >= 0)).all():
        raise CellError(f"{defense.title} must give {count} finite weights of zero or more.")
    return checked
