"""Fang's local model poisoning attacks on Krum, the trimmed mean and the median."""

from math import inf, isfinite
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.arithmetic.kernels import PAIRWISE
from flray.attacks.base import Attack, CraftContext
from flray.attacks.tools import honest_estimate, mean
from flray.component import Need, Sizes
from flray.defenses.krum import krum_scores

LEAST_LAMBDA = 1e-5


class Fang(Attack):
    """Pushes each weight against the way it would move, in a form fitted to one rule.

    This is the full-knowledge attack, with f the number of attackers. s is the sign of the way
    that each weight would move without it.

    For Krum all send -lambda s, with lambda halved from an upper bound until Krum picks them or
    it is below 1e-5. For the trimmed mean and the median, each attacker draws each weight
    uniformly from beyond the honest models' extreme on the side against s, up to a factor `b`.
    """

    name = "fang"
    source = "Fang et al. 2020"
    needs_honest = True
    revision = 2

    target: Literal["auto", "krum", "trimmed_mean", "median"] = "auto"
    """The rule that the attack is fitted to. In each round `auto` tries Krum's form and the trimmed
    mean's against a copy of the defence, and sends the one that turns the result more against the
    honest mean."""
    b: float = Field(2.0, gt=1)
    """The extreme weight is multiplied or divided by up to this. Not used for `krum`."""
    signs: Literal["rule", "mean"] = "mean"
    """`mean` takes s from the honest updates' mean, as the published code does. `rule` takes it
    from what the `target` rule makes of all the honestly trained updates, as the paper says."""
    extremes: Literal["weights", "updates"] = "weights"
    """What `b` scales: the extreme model's weight, as in the paper, or its update, as they do.
    These are two attacks, and `weights` goes much farther. Not used for `krum`."""

    def memory_needed(self, sizes: Sizes) -> Need:
        pairs = PAIRWISE * sizes.pairs * (self.target in ("auto", "krum"))
        return Need(sizes.matrix * (3 if self.target == "auto" else 1) + pairs)

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest = honest_estimate(updates, context, at_least=2)
        if self.target != "auto":
            return self._against(self.target, honest, updates, context)
        centre = mean(honest)

        def harm(sent: Tensor) -> float:
            along = float(kernels.dots(context.simulate(sent).update[None], centre))
            return -along if isfinite(along) else -inf

        forms = [self._against(rule, honest, updates, context) for rule in ("krum", "trimmed_mean")]
        is_for_krum = harm(forms[0]) >= harm(forms[1])
        context.log("for_krum", is_for_krum)
        return forms[0] if is_for_krum else forms[1]

    def _against(self, rule: str, honest: Tensor, updates: Tensor, context: CraftContext) -> Tensor:
        if self.signs == "mean":
            signs = mean(honest).sign()
        else:
            everyone = honest_estimate(updates, context, at_least=len(context.honest) + 1)
            signs = self._unattacked(rule, everyone, len(updates)).sign()
        if rule == "krum":
            return -self._lambda(honest, signs, len(updates), context) * signs
        edge = torch.where(signs > 0, honest.amin(dim=0), honest.amax(dim=0))
        weight = context.model + edge if self.extremes == "weights" else edge
        reach = weight.abs() * torch.where(weight * signs < 0, self.b - 1, 1 - 1 / self.b)
        draws = torch.from_numpy(context.rng.random(tuple(updates.shape), dtype=np.float32))
        return draws.to(updates).mul_(-signs * reach).add_(edge)

    def _unattacked(self, rule: str, everyone: Tensor, attackers: int) -> Tensor:
        count = len(everyone)
        if rule == "krum":
            f = min(attackers, max(count - 3, 0))
            return everyone[int(krum_scores(kernels.squared_distances(everyone), f).argmin())]
        if rule == "median":
            return ranks.median(everyone)
        return ranks.trimmed_mean(everyone, min(attackers, (count - 1) // 2))

    def _lambda(self, honest: Tensor, signs: Tensor, f: int, context: CraftContext) -> float:
        among_honest, lengths = kernels.squared_distances(honest), kernels.norms(honest)
        along, width = kernels.dots(honest, signs), max(int(signs.count_nonzero()), 1)
        distances = torch.zeros(f + len(honest), f + len(honest), dtype=torch.float64)
        distances[f:, f:] = among_honest

        def is_picked(value: float) -> bool:
            to_honest = value**2 * width + 2 * value * along + lengths.square()
            distances[:f, f:], distances[f:, :f] = to_honest, to_honest[:, None]
            return int(krum_scores(distances, f).argmin()) < f

        # An attacker's score counts this many honest updates and must beat the best honest score.
        # That bounds its distance to the nearest of them, and so its own length.
        counted = max(len(honest) - f - 1, 1)
        nearest = (krum_scores(among_honest, 0).min() / counted).sqrt()
        value = float(nearest + lengths.max()) / width**0.5
        while not (picked := is_picked(value)) and isfinite(value) and value >= LEAST_LAMBDA:
            value /= 2
        context.log("lambda", value)
        context.log("picked", picked)
        return value
