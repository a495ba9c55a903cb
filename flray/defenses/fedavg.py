from torch import Tensor

from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule, Selector
from flray.defenses.context import DefenseContext, Report
from flray.defenses.kernels import weighted_mean


class FedAvg(Selector, Rule):
    """The mean weighted by sample count: no defence at all.

    Alone it is a selector and works under encryption; behind `steps` it is a rule.
    """

    name = "fedavg"
    source = "McMahan et al. 2017"

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    @property
    def reads_updates(self) -> bool:
        return bool(self.steps)

    def select(self, reports: list[Report], context: DefenseContext) -> list[float]:
        return [report.samples for report in reports]

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        return Aggregate(weighted_mean(updates, context.samples), context.samples)
