"""The two kinds of defence: a rule reads the updates, a selector only the clients' reports."""

from abc import abstractmethod
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import ValidationInfo, field_serializer, field_validator, model_validator
from torch import Tensor

from flray import registry
from flray.arithmetic.matrix import UpdateMatrix
from flray.capabilities import keeping, promise
from flray.component import Component, Need, Sizes, checked_vector
from flray.defenses.chain import run_chain
from flray.defenses.context import DefenseContext, Operation, Report
from flray.defenses.steps.base import Step
from flray.errors import CellError


class Aggregate(NamedTuple):
    """A rule's result: the combined update, and how much each client counted in it."""

    update: Tensor
    weights: Tensor | None = None
    """Each update's weight in the result, at any scale; zero means left out. They score
    detection, and say whose BatchNorm buffers count. A coordinate-wise rule has none."""


class LazyAggregate(NamedTuple):
    """An `Aggregate` whose update, the one row of `result`, is computed only when it is read."""

    result: UpdateMatrix
    weights: Tensor | None = None


class Defense(Component):
    """The base class of rules and selectors.

    A field `f` that the config leaves out gets max(1, ceil(malicious x per_round)).
    """

    is_fedavg: ClassVar[bool] = promise(False)
    """Apart from its steps, it is the mean weighted by sample count. It is not inherited."""
    reads_output_layer: ClassVar[bool] = False
    """It inspects the updates of the model's last layer, so that cannot stay with the clients."""
    steers: ClassVar[bool] = False
    """It calls `context.steer`, and so has a say in who is asked to train."""

    @property
    def all_steps(self) -> tuple[Step, ...]:
        """The steps that transform the updates first. A selector has none."""
        return ()

    @property
    def is_plain_mean(self) -> bool:
        """Whether the weights are the sample counts, and so known before any client trains."""
        return self.is_fedavg and not self.all_steps

    @property
    def f_if_any(self) -> int | None:
        """How many attackers in a round it is set to withstand: its `f`, if it has one."""
        return getattr(self, self.f_name, None)

    @property
    def reads_updates(self) -> bool:
        """Whether it reads the updates. Under a cipher it must then begin with `bucketing`."""
        return False

    @property
    def needs(self) -> frozenset[Operation]:
        """What the server must be able to compute from the updates for this defence to run."""
        return frozenset({Operation.MATRIX if self.reads_updates else Operation.WEIGHTED_SUM})

    def minimum_updates(self) -> int:
        """The fewest updates that it can work on, not counting what its steps need."""
        return 1

    def required_updates(self) -> int:
        """The fewest updates that it needs, steps included. A round with fewer is skipped."""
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
    """It remembers each client, so no step before it may merge clients."""
    works_on_matrix: ClassVar[bool] = False
    """It needs only the methods of `UpdateMatrix`, and not all the updates in one tensor."""
    ranks_coordinates: ClassVar[bool] = False
    """It works on an `UpdateMatrix`, but calls `trimmed_mean` or `stored`. The other methods follow
    from inner products, which is all that two servers offer."""
    has_default_apply: ClassVar[bool] = keeping("apply")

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
    def _tracked_clients_are_not_merged(self) -> Self:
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
    def all_steps(self) -> tuple[Step, ...]:
        return self.steps

    @property
    def needs(self) -> frozenset[Operation]:
        if self.reads_updates and not self.part_reading_coordinates:
            return frozenset(Operation) - {Operation.MATRIX}
        return super().needs

    @property
    def part_needing_tensor(self) -> Component | None:
        """The first of the steps and the rule that needs all the updates in one tensor."""
        parts: tuple[Step | Rule, ...] = (*self.steps, self)
        last = None if self.has_default_apply else self
        return next((part for part in parts if not part.works_on_matrix), last)

    @property
    def part_reading_coordinates(self) -> Component | None:
        """The first of the steps and the rule for which inner products are not enough."""
        return self.part_needing_tensor or (self if self.ranks_coordinates else None)

    def memory_needed(self, sizes: Sizes) -> Need:
        """By default, one vector for each client if the rule tracks clients."""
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
        result, weights = self._run_chain(UpdateMatrix(updates), context)
        return Aggregate(result.vector(), weights)

    def apply_to_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        """As `apply`, but it computes no vector that the rule does not read."""
        if self.has_default_apply:
            return self._run_chain(updates, context)
        update, weights = self.apply(updates.matrix(), context)
        return LazyAggregate(UpdateMatrix(update[None]), weights)

    def _run_chain(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        def rule(inputs: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
            result, weights = self._aggregate_matrix(inputs, context)
            if weights is not None:
                weights = checked_weights(self, weights, len(inputs))
            return LazyAggregate(result, weights)

        is_tracked = self.tracks_clients or any(step.tracks_clients for step in self.steps)
        return LazyAggregate(*run_chain(self.steps, rule, updates, context, is_tracked))

    def _aggregate_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        found = self.aggregate(tensor := updates.matrix(), context)
        update, weights = found if isinstance(found, Aggregate) else (found, None)
        update = checked_vector(update, tensor[0], f"{self.title}.aggregate")
        return LazyAggregate(UpdateMatrix(update[None]), weights)


class MatrixRule(Rule):
    """A rule written with the methods of `UpdateMatrix`, so it also runs on shards and shares."""

    works_on_matrix = keeping("aggregate")
    has_default_aggregate: ClassVar[bool] = keeping("aggregate")

    @abstractmethod
    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        """The combined update, with weights if it has any."""

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Tensor | Aggregate:
        result, weights = self.on_matrix(UpdateMatrix(updates), context)
        return result.vector() if weights is None else Aggregate(result.vector(), weights)

    def _aggregate_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        if self.has_default_aggregate:
            return self.on_matrix(updates, context)
        return super()._aggregate_matrix(updates, context)


class RowRule(MatrixRule):
    """A rule that also reads whole rows, by `each_row` or `columns`, so one process needs them all.

    An attack's tries then work through each honest row once a round.
    """

    works_on_matrix = False


def checked_weights(defense: Defense, weights: Any, count: int) -> Tensor:
    """`weights` as float64 on the CPU, after checking that they are valid."""
    checked = torch.as_tensor(weights, dtype=torch.float64, device="cpu")
    if checked.shape != (count,) or not all(0 <= each < inf for each in checked.tolist()):
        raise CellError(f"{defense.title} must give {count} finite weights of zero or more.")
    return checked
