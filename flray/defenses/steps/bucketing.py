import torch
from pydantic import PositiveInt
from torch import Tensor

from flray.arithmetic.rows import Rows
from flray.component import Need, Sizes
from flray.defenses.context import DefenseContext
from flray.defenses.steps.base import RowsStep


class Bucketing(RowsStep):
    """Shuffles the updates into ceil(n / size) buckets and passes on each bucket's plain mean.

    The last bucket may be smaller. f attackers can spoil f buckets, so the rule's f stays as it is.
    """

    name = "bucketing"
    source = "Karimireddy et al. 2022"
    keeps_senders = False

    size: PositiveInt = 2
    """The paper's s: the updates in a bucket."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need((3 * sizes.pairs + sizes.matrix) // self.size)

    def minimum_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.size + 1

    def on_rows(self, rows: Rows, context: DefenseContext) -> tuple[Rows, Tensor | None]:
        buckets = torch.from_numpy(context.rng.permutation(len(rows))).split(self.size)
        mixing = torch.zeros(len(buckets), len(rows), dtype=torch.float64)
        for row, members in zip(mixing, buckets, strict=True):
            row[members] = 1 / len(members)
        return rows.mixed(mixing), mixing
