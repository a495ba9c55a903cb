"""Bucketing, which averages random groups of updates to reduce their heterogeneity."""

from typing import Self, cast

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import Defense, Rule
from flray.defenses.context import DefenseContext
from flray.defenses.steps.base import MatrixStep


class Bucketing(MatrixStep):
    """Shuffles the updates into ceil(n / size) buckets and passes on each bucket's plain mean.

        output_b = mean of the updates at places b x size to (b + 1) x size - 1 of a random order

    The last bucket may be smaller. f attackers can spoil f buckets, so the rule's f stays as it is.
    """

    name = "bucketing"
    source = "Karimireddy et al. 2022"
    keeps_senders = False
    only_sums_buckets = True

    size: PositiveInt = 2
    """The paper's s: the updates in a bucket."""
    smallest: PositiveInt = 1
    """A last bucket with fewer updates joins the one before it. Under a cipher the default is 2."""

    @model_validator(mode="after")
    def _smallest_fits_size(self) -> Self:
        if self.smallest > self.size:
            raise ValueError(f"`smallest` ({self.smallest}) is above `size` ({self.size}).")
        return self

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need((3 * sizes.pairs + sizes.matrix) // self.size)

    def minimum_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.size + self.smallest

    def on_matrix(
        self, updates: UpdateMatrix, context: DefenseContext
    ) -> tuple[UpdateMatrix, Tensor | None]:
        buckets = list(torch.from_numpy(context.rng.permutation(len(updates))).split(self.size))
        if len(buckets[-1]) < self.smallest:
            buckets[-2:] = [torch.cat(buckets[-2:])]
        mixing = torch.zeros(len(buckets), len(updates), dtype=torch.float64)
        for row, members in zip(mixing, buckets, strict=True):
            row[members] = 1 / len(members)
        return updates.mixed(mixing), mixing


def first_buckets(defense: Defense) -> Bucketing | None:
    """The defence's first step, if it makes buckets and nothing else sees the updates."""
    if not (isinstance(defense, Rule) and defense.steps and defense.has_default_apply):
        return None
    first = defense.steps[0]
    return cast(Bucketing, first) if first.only_sums_buckets else None
