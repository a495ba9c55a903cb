"""The mimic attack, which over-represents one honest client in heterogeneous data."""

from pydantic import PositiveInt
from torch import Tensor

from flray.arithmetic.kernels import combine, dots
from flray.attacks.base import Attack, CraftContext
from flray.attacks.tools import honest_estimate, mean, normal_like, unit
from flray.component import Need, Sizes


class Mimic(Attack):
    """All attackers copy the honest update that lies furthest along the direction of most variance.

    That direction z is found by a running power iteration on the honest updates, a step a round.
    The update with the largest inner product with z is copied.
    """

    name = "mimic"
    source = "Karimireddy, He and Jaggi 2022"
    needs_honest = True
    enough_honest = 1
    revision = 2

    warmup: PositiveInt = 1
    """The rounds of attack in which z is learnt."""
    keep: bool = True
    """After the warm-up, stay with the client that was copied last, as the paper does. In a round
    without that client, z chooses."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(sizes.matrix, kept=2 * sizes.vector)

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        honest = honest_estimate(updates, context)
        if len(honest) == 1:
            return honest[0].clone()
        clients = context.honest_clients
        if is_warming_up := self.state.get("rounds", 0) < self.warmup:
            self._learn(honest, context)
        elif self.state.get("client") in clients:
            return context.honest[clients.index(self.state["client"])].clone()
        row = int(dots(honest, self.state["z"].to(honest)).argmax())
        is_open = is_warming_up or "client" not in self.state
        if self.keep and is_open and len(clients) == len(honest):
            self.state["client"] = clients[row]
        return honest[row].clone()

    def _learn(self, honest: Tensor, context: CraftContext) -> None:
        seen, centre = self.state.get("rounds", 0), mean(honest)
        if seen:
            z = self.state["z"].to(honest)
            centre = self.state["centre"].to(honest).lerp(centre, 1 / (seen + 1))
        else:
            z = normal_like(centre, context.rng)
        centred = honest - centre
        stretched = unit(combine(centred, dots(centred, z)))
        z = unit(z.lerp(stretched, 1 / (seen + 1)))
        if z.any():  # equal updates show no direction, and a zero z would stay zero
            self.state.update(rounds=seen + 1, centre=centre.cpu())
        self.state["z"] = z.cpu()
