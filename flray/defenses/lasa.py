"""LASA, layer-adaptive sparsified aggregation."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from flray.arithmetic import kernels, rows
from flray.arithmetic.blocks import as_block
from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes, share_of
from flray.defenses.alignins import are_typical
from flray.defenses.base import LazyAggregate, RowRule
from flray.defenses.context import DefenseContext


class _Layer(NamedTuple):
    start: int
    stop: int
    is_sparsified: bool


class Lasa(RowRule):
    """Sparsifies each update, and in each layer averages those of usual length and usual signs.

        s_i = u_i with the share `sparsity` of its weights, the smallest, set to zero
        result in a layer = mean of the s_i whose norm and share of positive values there are usual

    As in the authors' code, updates are first clipped to the median norm, and biases and other
    vectors are not sparsified. A layer of an update is kept if its norm, and the share of positive
    values among those that are not zero, each lie within a radius of the median, in standard
    deviations. A layer in which none is kept averages all. An update's weight is its mean share
    over all coordinates, so it counts as rejected only if every layer left it out.
    """

    name = "lasa"
    source = "Xu, Zhang and Hu 2025"

    sparsity: float = Field(0.3, ge=0, lt=1)
    """The share of each update's weights, the smallest, that become zero."""
    norm_radius: PositiveFloat = 1.0
    """The paper's lambda_m."""
    sign_radius: PositiveFloat = 1.0
    """The paper's lambda_d."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix + 6 * sizes.vector)

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        lengths, width = updates.norms(), updates.width
        factors = kernels.clip_factors(lengths, lengths.median()).numpy()
        layers = tuple(
            _Layer(*columns.indices(width)[:2], len(context.shapes.get(name, (1, 1))) > 1)
            for name, columns in context.layers.items()
        )
        # Clipping changes no update's order of values, so it can come after the sparsifying.
        sparse, measures = zip(*updates.each_row(_sparsified, layers, self.sparsity), strict=True)
        norms, purities = np.array(measures).T
        clipped = np.array([norms * factors, np.where(factors > 0, purities, 0.5)])
        kept = are_typical(clipped, self.norm_radius, self.sign_radius)
        kept[~kept.any(axis=1)] = True
        shares = factors * (kept / kept.sum(axis=1, keepdims=True))
        result = kernels.combine_parts(sparse, list(context.layers.values()), shares)
        sizes = np.array([[(layer.stop - layer.start) / width] for layer in layers])
        return LazyAggregate(UpdateMatrix(result[None]), torch.from_numpy((shares * sizes).sum(0)))


def _sparsified(
    update: Tensor, layers: tuple[_Layer, ...], sparsity: float
) -> tuple[Tensor, list[tuple[float, float]]]:
    """s_i, and in each layer its norm and its share of positive values."""
    sparse = update.clone()
    values = as_block(sparse, sparse)
    weights = [values[start:stop] for start, stop, is_sparsified in layers if is_sparsified]
    count = sum(map(len, weights))
    if dropped := count - int(count - share_of(sparsity, count)):
        sizes = list(map(abs, weights))
        # The authors keep what exceeds the least of the largest, which loses that one too.
        least = rows.smallest(sizes, min(dropped, count - 1))
        for layer, size in zip(weights, sizes, strict=True):
            layer *= size > least
    measures = []
    for start, stop, _ in layers:
        layer = values[start:stop]
        positive, signed = rows.count(layer > 0), rows.count(layer != 0)
        measures.append((rows.length(layer), positive / signed if signed else 0.5))
    return sparse, measures
