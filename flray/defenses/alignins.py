"""AlignIns, a defence against backdoors that inspects each update's direction."""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from flray.arithmetic import kernels
from flray.component import Need, Sizes, share_of
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext
from flray.defenses.counts import WeighsBySamples


class AlignIns(WeighsBySamples, Rule):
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
        return Need(8 * sizes.vector)

    def minimum_updates(self) -> int:
        return 3  # each of two lies one deviation from their median

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        assert context.model is not None
        lengths = kernels.norms(updates)
        scale = lengths * kernels.norms(context.model[None])
        cosines = torch.where(scale > 0, kernels.dots(updates, context.model) / scale, 0.0)
        agreements = self._agreements(updates)
        for client, cosine, agreement in zip(context.clients, cosines, agreements, strict=True):
            context.note(client, model_cosine=float(cosine), sign_agreement=float(agreement))
        kept = is_typical(cosines, self.cosine_radius) & is_typical(agreements, self.sign_radius)
        bound = lengths[kept].median() if kept.any() else 0.0
        weights = kernels.shares(kept * self.client_weights(context)) * kernels.clip_factors(
            lengths, bound
        )
        return Aggregate(kernels.combine(updates, weights), weights)

    def _agreements(self, updates: Tensor) -> Tensor:
        majority = kernels.sign_sums(updates).sign()
        count = max(int(share_of(self.fraction, updates.shape[1])), 1)
        agreeing = []
        for update in updates:
            largest = update.abs().topk(count, sorted=False).indices
            agreeing.append(int((update[largest].sign() == majority[largest]).sum()))
        return torch.tensor(agreeing, dtype=torch.float64) / count


def is_typical(values: Tensor, radius: float) -> Tensor:
    """Which lie less than `radius` standard deviations from the median. Equal values all do."""
    offsets = (values - values.quantile(0.5)).abs()
    return (offsets < radius * values.std(correction=0)) | (offsets == 0)
