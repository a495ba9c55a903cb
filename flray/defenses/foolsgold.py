"""FoolsGold, which gives less weight to clients whose updates resemble each other's."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from flray.arithmetic.kernels import COSINE_ROUNDING, PAIRWISE, cosines, weighted_mean
from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext


class FoolsGold(Rule):
    """Weights each client down by how much the sum of its updates so far resembles another's.

        c_ij = cos(h_i, h_j), where h_i is the sum of client i's updates so far
        v_i = the largest c_ij over j != i
        a_i = 1 - the largest c_ij min(1, v_i / v_j) over j != i
        weight_i = confidence (logit(a_i / max a) + 0.5), clipped to [0, 1]

    The factor v_i / v_j is the paper's pardoning. The round's clients are compared on all
    parameters, with no weighting by feature importance. The paper sums weighted gradients; flray
    takes the weighted mean, so that a step is as long as FedAvg's. It stops sybils, and does
    nothing against a lone attacker. It keeps one vector for every client that it has seen.
    """

    name = "foolsgold"
    source = "Fung et al. 2020"
    stateful = True
    tracks_clients = True

    confidence: PositiveFloat = 1.0
    """The paper's kappa, which scales the logit."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(PAIRWISE * sizes.pairs + sizes.matrix, kept=sizes.clients * sizes.vector)

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        similarity = cosines(self._histories(updates, context.clients)).fill_diagonal_(0)
        closest = similarity.amax(dim=1)
        pardon = torch.where(closest[:, None] < closest, closest[:, None] / closest, 1.0)
        novelty = 1 - (similarity * pardon).amax(dim=1)
        # Among exact copies only rounding is left, and it must not be scaled up to 1.
        novelty = torch.where(novelty > COSINE_ROUNDING, novelty, 0.0)
        if not novelty.any():
            return Aggregate(torch.zeros_like(updates[0]), novelty)
        weights = (self.confidence * ((novelty / novelty.max()).logit() + 0.5)).clamp(0, 1)
        return Aggregate(weighted_mean(updates, weights), weights)

    def _histories(self, updates: Tensor, clients: list[int]) -> Tensor:
        sums = self.state.setdefault("sums", {})
        for client, update in zip(clients, updates, strict=True):
            sums[client] = (update.cpu() + sums.get(client, 0)).nan_to_num()  # it may overflow
        return torch.stack([sums[client] for client in clients])
