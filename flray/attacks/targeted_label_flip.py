"""Targeted label flipping, from one class to another."""

from typing import Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from flray.attacks.base import Attack, ClientContext
from flray.attacks.tools import check_class, check_two_classes, choose
from flray.capabilities import keeping
from flray.data.dataset import DataShape, Samples


class TargetedLabelFlip(Attack):
    """Relabels its samples of the class `victim` as the class `target`.

    The success rate is the share of the victim's test samples that the model calls `target`.
    """

    name = "targeted_label_flip"
    source = "Tolpegin et al. 2020"
    needs_classes = True
    poisons_alike_each_round = keeping("poison_data")

    victim: NonNegativeInt = 1
    """The class to be mistaken, counted from 0."""
    target: NonNegativeInt = 7
    """The class to mistake it for."""
    poison: float = Field(1.0, ge=0, le=1)
    """The share of each attacker's samples of `victim` to relabel."""

    @model_validator(mode="after")
    def _two_classes(self) -> Self:
        check_two_classes(self.victim, self.target)
        return self

    def check(self, data: DataShape) -> None:
        check_class("victim", self.victim, data)
        check_class("target", self.target, data)

    def poison_data(self, x: Tensor, y: Tensor, context: ClientContext) -> tuple[Tensor, Tensor]:
        rows = choose(self.poison, (y == self.victim).nonzero().flatten(), context.rng)
        return x, y.index_fill(0, rows, self.target)

    def goal(self, x: Tensor, y: Tensor) -> Samples:
        victims = y == self.victim
        return Samples(x[victims], torch.full_like(y[victims], self.target))
