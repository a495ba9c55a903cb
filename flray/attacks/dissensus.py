"""Attacks that were made for federations with no server. On a server, it is the one victim."""

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from flray.arithmetic.kernels import combine
from flray.attacks.base import Attack, CraftContext
from flray.attacks.line import AutoWord, doublings, strongest
from flray.attacks.tools import honest_estimate, mean, normal_like
from flray.component import Need, Sizes


class MeanNoise(Attack):
    """Sends each victim the mean of its honest neighbours' models, plus normal noise."""

    name = "mean_noise"
    source = "Wu, Chen and Ling 2023"
    needs_honest = True

    std: PositiveFloat = 30.0
    """The standard deviation of each coordinate. Each attacker draws anew for each victim."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest, rng = honest_estimate(updates, context), context.rng
        shares = 1 - _own_share(len(honest), context) if len(honest) > 1 else np.ones(1)
        if context.victim:  # all victims' streams are alike
            rng = np.random.default_rng([int(rng.integers(2**63)), context.victim.node])
        centre = combine(honest, torch.from_numpy(shares / shares.sum()))
        return normal_like(updates, rng).mul_(self.std).add_(centre)


class MeanFlip(Attack):
    """Sends each victim the negative of the mean of its own and its honest neighbours' models.

    With the victim's model g and the mean honest update u, the update sent is -(g + u) - g.
    """

    name = "mean_flip"
    source = "Wu, Chen and Ling 2023"
    needs_honest = True
    enough_honest = 1

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        return mean(honest_estimate(updates, context)).add_(context.model, alpha=2).neg_()


class Isolation(Attack):
    """Sends each victim what makes its weighted mean its own model, so that it learns from nobody.

        sent = u_own - sum of w_j (u_j - u_own) over the honest j, divided by the attackers' w

    A server's own update is zero, so there it holds the model still.
    """

    name = "isolation"
    source = "Wu, Chen and Ling 2023"
    needs_honest = True
    enough_honest = 1

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need()

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest = honest_estimate(updates, context)
        own, away = _isolating(len(honest), context)
        return combine(honest, torch.from_numpy(own + away))


class Dissensus(Attack):
    """Pushes each victim away from its honest neighbours: `isolation`, `epsilon` times as far.

        sent = u_own - epsilon x sum of w_j (u_j - u_own) over the honest j / the attackers' w

    Above 1, averaging drives the nodes apart.
    """

    name = "dissensus"
    source = "He, Karimireddy and Jaggi 2022"
    needs_honest = True
    enough_honest = 1

    epsilon: PositiveFloat | AutoWord = "auto"
    """In each round `auto` tries 1, and its halves and doubles from 1/32 to 32, against a copy of
    each victim's defence, and takes the one that moves the result most."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * sizes.matrix * (self.epsilon == "auto"))

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest, epsilon = honest_estimate(updates, context), self.epsilon
        own, away = combine(honest, torch.from_numpy(np.array(_isolating(len(honest), context))))
        if isinstance(epsilon, str):
            epsilon = strongest(context.line(own, away), doublings(1, 5, 5), len(updates), 1)
            context.log("epsilon", epsilon)
        return own + epsilon * away


def _own_share(rows: int, context: CraftContext) -> np.ndarray:
    """1 for the victim's own among the honest updates, and 0 for the others."""
    shares, victim = np.zeros(rows), context.victim
    if victim and victim.node in context.honest_clients:
        shares[context.honest_clients.index(victim.node)] = 1
    return shares


def _isolating(rows: int, context: CraftContext) -> tuple[np.ndarray, np.ndarray]:
    """The victim's own update, and the step from it that isolates, as mixes of the honest ones."""
    own, weights, victim = _own_share(rows, context), np.ones(rows), context.victim
    if victim and context.honest_clients:
        weights = np.array([victim.weights[client] for client in context.honest_clients])
    return own, (own - weights / weights.sum()) * (1 / context.attacker_share - 1)
