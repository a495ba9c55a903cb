"""AlignIns, a defence against backdoors that inspects each update's direction."""

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from flray.arithmetic import kernels, rows
from flray.arithmetic.blocks import Block, as_block
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes, share_of
from flray.defenses.base import LazyAggregate, RowRule
from flray.defenses.context import DefenseContext, once
from flray.defenses.counts import WeighsBySamples


class AlignIns(WeighsBySamples, RowRule):
    """Averages the updates that align as most do with the global model and the majority's signs.

        a_i = cos(u_i, global model)
        b_i = the share of u_i's largest coordinates that have the majority's sign
        kept = {i: |a_i - median a| < cosine_radius std a, |b_i - median b| < sign_radius std b}
        result = mean over kept of u_i min(1, M / |u_i|), M the median norm of those kept

    Many honest updates are left out too: about half, where a and b are normally distributed.
    """

    name = "alignins"
    source = "Xu, Zhang and Hu 2025"
    needs_model = True

    fraction: float = Field(0.3, gt=0, le=1)
    """The share of each update's coordinates, the largest, whose signs are compared."""
    cosine_radius: PositiveFloat = 1.0
    """The paper's lambda_c."""
    sign_radius: PositiveFloat = 1.0
    """The paper's lambda_s."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(sizes.matrix // 2 + 8 * sizes.vector)

    def minimum_updates(self) -> int:
        return 3  # each of two lies one deviation from their median

    @np.errstate(invalid="ignore")  # a model that has diverged has no cosine
    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        model, lengths = context.model, updates.norms()
        assert model is not None
        scale = lengths.numpy() * once(context, "length", lambda: kernels.norms(model[None]).item())
        along = updates.dots(model).numpy()
        cosines = np.divide(along, scale, out=np.zeros_like(scale), where=scale > 0)
        measures = np.array([cosines, self._agreements(updates)])
        for client, (cosine, agreement) in zip(context.clients, measures.T.tolist(), strict=True):
            context.note(client, model_cosine=cosine, sign_agreement=agreement)
        kept = torch.from_numpy(are_typical(measures, self.cosine_radius, self.sign_radius))
        bound = lengths[kept].median() if kept.any() else 0.0
        shares = kernels.shares(kept * self.client_weights(context))
        weights = shares * kernels.clip_factors(lengths, bound)
        return LazyAggregate(updates.mixed(weights), weights)

    def _agreements(self, updates: UpdateMatrix) -> list[float]:
        count = max(int(share_of(self.fraction, updates.width)), 1)
        signs, of_largest = zip(*updates.each_row(_signs, count), strict=True)
        majority = rows.majority(signs)
        return [rows.count(each == majority) / count for each in of_largest]


def _signs(update: Tensor, count: int) -> tuple[Block, Block]:
    """Its signs, and the same with a number that is no sign in all but its `count` largest."""
    values = as_block(update, update)
    signs = rows.signs(values)
    return signs, signs + 3 * rows.as_bytes(~rows.largest(abs(values), count))


@np.errstate(over="ignore", invalid="ignore")
def are_typical(measures: np.ndarray, *radii: float) -> np.ndarray:
    """Which updates lie less than a radius, in standard deviations, from each measure's median.

    The first axis has the measures, and the last the updates. Equal values all do.
    """
    ordered, count = np.sort(measures), measures.shape[-1]
    low, high = ordered[..., (count - 1) // 2, None], ordered[..., count // 2, None]
    offsets = abs(measures - (high - (high - low) / 2))
    limits = (measures.std(axis=-1, keepdims=True).T * radii).T
    return ((offsets < limits) | (offsets == 0)).all(axis=0)
