"""LASA, layer-adaptive sparsified aggregation."""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from flray.arithmetic import kernels
from flray.component import Need, Sizes, share_of
from flray.defenses.alignins import is_typical
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext


class Lasa(Rule):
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

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        lengths, width = kernels.norms(updates), updates.shape[1]
        factors = kernels.clip_factors(lengths, lengths.median())
        sparse = kernels.scale_rows(updates, factors)
        self._sparsify(sparse, context)
        result, weights = torch.zeros_like(updates[0]), torch.zeros_like(lengths)
        for columns in context.layers.values():
            layer = sparse[:, columns].contiguous()
            shares = kernels.shares(self._kept(layer))
            result[columns] = kernels.combine(layer, shares)
            weights += shares * (layer.shape[1] / width)
        return Aggregate(result, weights * factors)

    def _sparsify(self, updates: Tensor, context: DefenseContext) -> None:
        is_weight = torch.ones_like(updates[0], dtype=torch.bool)
        for name, shape in context.shapes.items():
            is_weight[context.layers[name]] = len(shape) > 1
        count = int(is_weight.sum())
        kept = int(count - share_of(self.sparsity, count))
        for update in updates if kept < count else ():
            sizes = update.abs()
            # The authors keep what exceeds the least of the largest, which loses that one too.
            least = sizes[is_weight].kthvalue(min(count - kept + 1, count)).values
            update.masked_fill_(is_weight & (sizes <= least), 0)

    def _kept(self, layer: Tensor) -> Tensor:
        positive, signed = ((layer > 0).sum(dim=1), layer.count_nonzero(dim=1))
        purity = torch.where(signed > 0, positive.double() / signed, 0.5).cpu()
        kept = is_typical(kernels.norms(layer), self.norm_radius)
        kept &= is_typical(purity, self.sign_radius)
        return kept if kept.any() else ~kept
