"""Whom the server asks in one round, and how many of each side it has shut out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from flray.cell.cohort import Population
from flray.randomness import stream
from flray.selection.base import drawn_in_order
from flray.server.roster import Roster
from flray.state.base import State


@dataclass
class Asking:
    population: Population
    roster: Roster | None
    """None where the population's own draws hold."""
    state: State
    _logged: dict[str, float] = field(default_factory=dict)

    def sample(self) -> list[int]:
        if not self.roster:
            return self.population.sample(self.state.round)
        clients, self._logged = self.roster.ask(self.state, self._draws(self.roster))
        return clients

    def queue(self) -> Iterator[int]:
        if not self.roster or (weights := self.roster.weights(self.state)).min() == 1:
            return self.population.queue(self.state.round)
        return map(int, drawn_in_order(weights, self._draws(self.roster)))

    def metrics(self, after: State) -> dict[str, float]:
        """The selection's own, and the share of each side that the next round cannot ask."""
        if not self.roster:
            return {}
        is_banned = self.roster.weights(replace(after, round=after.round + 1)) == 0
        # An attacker that has stopped must not count as an honest client that was wronged.
        sides = {"honest": np.delete(is_banned, self.population.attackers)}
        if self.roster.config.attacks_in(after.round):
            sides["attackers"] = is_banned[self.population.attackers]
        return self._logged | {f"{n}/banned": side.mean() for n, side in sides.items() if side.size}

    def _draws(self, roster: Roster) -> np.random.Generator:
        return stream(roster.config.seed, "sampling", self.state.round)
