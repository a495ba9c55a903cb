"""The base class of tasks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator
from torch import Tensor, nn

from flray.capabilities import defining, promise
from flray.component import Component
from flray.data.client_split import ClientSplit
from flray.data.dataset import Dataset, DataShape
from flray.data.natural import NaturalClients
from flray.data.targets import LabelKind
from flray.errors import InputError
from flray.tasks.scores import LOSS, Score, Scorecard
from flray.tasks.wrong_labels import WRONG_LABELS

Tally = dict[str, Any]
"""Sums over some samples, by name. Numbers and arrays are added up, and lists are joined."""

# What a round logs and a summary holds, whatever the task.
TAKEN_NAMES = {
    *("success_rate", "holdout_success_rate", "epsilon", "inversion", "probe", "holdout"),
    *("seconds", "bytes", "bytes_up", "clients", "honest", "attackers", "attack", "defense"),
    *("skipped", "skipped_rounds", "step_norm", "summary"),
}


@dataclass
class Analysis:
    """A task's closer look at the test set, for which it knows the cell's data and clients.

    This base class adds nothing.
    """

    dataset: Dataset
    split: ClientSplit
    natural: NaturalClients | None
    """The clients that the data itself names, if the cell uses them."""
    attackers: np.ndarray
    """Their ids, also without an attack, so that all cells of a seed score the same clients."""

    @property
    def client_names(self) -> tuple[str, ...]:
        return self.natural.names if self.natural else ()

    @cached_property
    def is_honest(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.split.sizes)), self.attackers)

    def tally(self, output: Tensor, y: Tensor) -> Tally:
        """What is added to the task's own tally of a batch of the test set."""
        return {}

    def conclude(
        self, totals: Tally, rows: np.ndarray
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Further metrics, and the details for `write_files`. `rows` were tallied in this order."""
        return {}, {}

    def by_client(self, details: dict[str, Any]) -> np.ndarray | None:
        """Each client's headline score, if these details have it. It is NaN for one with none."""
        return np.array(details["by_client"], float) if "by_client" in details else None

    def over_clients(self, scores: np.ndarray) -> dict[str, float]:
        """The metrics that sum up such scores."""
        return {}

    def write_files(self, folder: Path, details: dict[str, Any], with_pictures: bool) -> None:
        """Write a finished cell's files from its last details, whose arrays are now lists."""


class Task(Component):
    """Says what a model's output means: how it is trained and how it is scored.

    Only `loss` is required. Cells are then ranked by their loss on the test set.
    """

    scores: ClassVar[Sequence[Score]] = (LOSS,)
    """Describes every metric that `metrics` returns. The first is the headline score."""
    labels: ClassVar[LabelKind] = "classes"
    """How the data's labels are read: as `classes`, numbered from 0; as `amounts`, a standardised
    column for each target; as `flags`, a column of 0 and 1 for each; as `values`, floats as they
    were saved; or `none`, for a task whose `prepare` makes its own."""
    has_classes: ClassVar[bool] = False
    """A label is a class, and the output has one logit for each class. flray then undoes a model's
    final softmax, and allows the attacks and defences that work on classes."""
    has_right_answers: ClassVar[bool] = defining("is_right")
    """The success of a targeted attack can be measured."""
    has_own_wrong_labels: ClassVar[bool] = defining("wrong_labels")
    takes_soft_labels: ClassVar[bool] = promise(False)
    """`loss` also takes each sample's probabilities of the classes as `y`, as inversion needs."""
    is_cross_entropy: ClassVar[bool] = False
    """`loss` is the plain cross-entropy of logits, which flray has a compiled kernel for."""
    static: ClassVar[bool] = promise(False)
    """`loss` draws no random numbers and never branches on its data, so flray may replay it as a
    CUDA graph."""
    analysis: ClassVar[type[Analysis]] = Analysis
    """Adds metrics and files that need more than the outputs and the labels."""

    @model_validator(mode="after")
    def _scores_can_be_ranked(self) -> Self:
        scores = self.scores if isinstance(self.scores, list | tuple) else ()
        if not (scores and all(isinstance(each, Score) for each in scores)):
            raise ValueError("`scores` must be a list of flray.Score, the headline score first.")
        if not scores[0].sign:
            raise ValueError(f"the headline score '{scores[0].name}' needs a better direction.")
        taken = TAKEN_NAMES | {self.scorecard.holdout.name}
        for name in (each.name for each in scores):
            if name in taken or name.partition("/")[0] in TAKEN_NAMES:
                raise ValueError(f"the score '{name}' has the name of another metric. Rename it.")
            taken = taken | {name}
        return self

    @property
    def scorecard(self) -> Scorecard:
        return Scorecard(tuple(self.scores))

    @property
    def has_wrong_labels(self) -> bool:
        """Whether `label_flip` can poison its labels."""
        return self.has_own_wrong_labels or self.labels in WRONG_LABELS

    @property
    def is_fitted(self) -> bool:
        """Whether `for_data` takes something from all clients' data, which no epsilon covers."""
        return False

    def for_data(self, dataset: Dataset) -> Self:
        """The task that a cell uses: this one, or a copy that holds what its loss must know."""
        return self

    def highest_lr(self, dataset: Dataset) -> float:
        """The most that the default `training.lr` of SGD may be for this loss on this data."""
        return inf

    def prepare(self, dataset: Dataset) -> Dataset:
        """The data as this task learns from it, made once before a run."""
        return dataset

    @abstractmethod
    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        """The mean loss of a batch, from the model's output and the labels."""

    def weight(self, y: Tensor) -> int:
        """What a batch's loss is a mean over: its samples, or for a language model its tokens."""
        return len(y)

    def summed_loss(self, output: Tensor, y: Tensor) -> float:
        """The loss of a batch as a sum over what `weight` counts, for evaluation."""
        return float(self.loss(output, y)) * self.weight(y)

    def tally(self, output: Tensor, y: Tensor) -> Tally:
        """Sums over a batch, by name. flray adds up those of all batches, and passes `metrics` the
        totals. A list is joined instead, for a metric that needs every sample.

        Amounts come in the target's own units here, and so does the output.
        """
        return {}

    def metrics(self, totals: Tally, samples: int) -> dict[str, float]:
        """The scores of a whole set. By default each total is divided by the number of samples."""
        return {name: total / samples for name, total in totals.items()}

    def is_right(self, output: Tensor, y: Tensor) -> Tensor:
        """For each sample, whether the output gives this label. Targeted attacks need it.

        For amounts and flags a backdoor gives `y` a last axis, with the true and the wanted label.
        """
        raise NotImplementedError

    def wrong_labels(
        self, y: Tensor, data: DataShape, rng: np.random.Generator, at_random: bool
    ) -> Tensor:
        """What `label_flip` trains on in place of these labels: their reverse, or random ones."""
        return WRONG_LABELS[self.labels](y, data.outputs, rng, at_random)

    def rows_at_once(self, data: DataShape) -> int:
        """The most samples in a batch of an evaluation."""
        return 250

    def loss_memory(self, data: DataShape, batch_size: int) -> int:
        """The bytes that a batch's loss needs beside the outputs of the model's layers."""
        return 0

    def check_module(self, module: nn.Module, x: Tensor, data: DataShape) -> None:
        """After `check_output`, raise an InputError if the module could cheat on such a batch."""

    def check_output(
        self, output: Any, y: Tensor, data: DataShape, weights: Sequence[Tensor]
    ) -> None:
        """Before a run, raise an InputError unless the model's output for a batch suits this task.

        The output still has the graph of its gradient by the model's trainable `weights`.
        """
        shape = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if self.labels in ("amounts", "flags") and shape != tuple(y.shape):
            raise InputError(
                f"must map {len(y)} samples to {tuple(y.shape)} outputs, one for each target, not "
                f"{shape}. Give its last layer the width `data.outputs`."
            )
        loss = self.loss(output, y)
        if not (isinstance(loss, Tensor) and not loss.dim() and loss.requires_grad):
            raise InputError(
                f"cannot be trained by {self.title}.loss, which must return the batch's mean loss "
                "as a tensor with no axes and with a gradient."
            )
