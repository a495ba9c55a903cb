import torch
from pydantic import NonNegativeInt
from torch import Tensor

from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext
from flray.defenses.kernels import PAIRWISE, mean_around_median, squared_distances
from flray.defenses.krum import krum_scores


class Bulyan(Rule):
    """Krum picks n - 2f updates; per coordinate, the n - 4f nearest their median are averaged.

    Needs n >= 4f + 3. Krum runs again after each pick, on the updates that are left, with the same
    f and at least one neighbour. A tie goes to the better score among all n. The median of an even
    count is the mean of the middle two. The picked updates count as used.
    """

    name = "bulyan"
    source = "El Mhamdi et al. 2018"

    f: NonNegativeInt = 1
    """The number of attackers to assume."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs)

    def minimum_updates(self) -> int:
        return 4 * self.f + 3

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        distances = squared_distances(updates)
        # With one neighbour the closest two always tie, and the clients' order must not decide.
        left = krum_scores(distances, self.f).argsort(stable=True).tolist()
        picked = []
        while len(left) > 2 * self.f:
            picked.append(left.pop(int(krum_scores(distances[left][:, left], self.f).argmin())))
        update = mean_around_median(updates, picked, len(updates) - 4 * self.f)
        return Aggregate(update, torch.tensor(picked).bincount(minlength=len(updates)))
