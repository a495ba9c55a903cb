"""Federated averaging, the baseline with no defence."""

from flray.arithmetic.matrix import UpdateMatrix
from flray.component import Need, Sizes
from flray.defenses.base import LazyAggregate, MatrixRule, Selector
from flray.defenses.context import DefenseContext, Report
from flray.defenses.counts import WeighsBySamples


class FedAvg(WeighsBySamples, Selector, MatrixRule):
    """The mean weighted by sample count: no defence at all.

        result = sum of n_i u_i / sum of n_i, where client i reports n_i samples

    Alone it is a selector and works under encryption; behind `steps` it is a rule, and only then
    does `trust_counts` matter.
    """

    name = "fedavg"
    source = "McMahan et al. 2017"
    is_fedavg = True

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    @property
    def reads_updates(self) -> bool:
        return bool(self.steps)

    def select(self, reports: list[Report], context: DefenseContext) -> list[float]:
        return [report.samples for report in reports]

    def on_matrix(self, updates: UpdateMatrix, context: DefenseContext) -> LazyAggregate:
        weights = self.client_weights(context) if self.steps else context.samples
        return LazyAggregate(updates.mean(weights), weights)
