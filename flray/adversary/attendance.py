"""Who still takes part in the rounds that attackers play ahead, once the server has steered.

Without this a search would not see that a blow gets its attackers banned, and a defence that a
quieter attack breaks would look robust.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from flray.defenses.context import Report
from flray.randomness import stream
from flray.server.roster import Roster
from flray.server.step import Server
from flray.state.base import State


@dataclass(frozen=True)
class Attendance:
    """Drops the real round's senders from later ones, as far as they are asked less often."""

    roster: Roster
    real: State
    senders: list[int]
    """The attackers, and then the others."""

    @classmethod
    def of(
        cls, server: Server, state: State, attackers: list[int], others: list[Report]
    ) -> Self | None:
        """None where no round has a bearing on who is asked later."""
        config = server.config
        if not (server.roster and (config.defense_steers or config.selection.observes_rounds)):
            return None
        return cls(server.roster, state, [*attackers, *(report.client for report in others)])

    def standings(self, state: State) -> np.ndarray:
        """Each sender's chance of being asked in this state, over that in the real round."""
        now = self.roster.chances(state)[self.senders]
        return np.divide(now, self._first, out=np.ones_like(now), where=self._first > 0)

    def absent(self, state: State) -> set[int]:
        if state is self.real:
            return set()
        rng = stream(self.roster.config.seed, "attendance", state.round)
        is_absent = rng.random(len(self.senders)) >= self.standings(state)
        return set(np.compress(is_absent, self.senders).tolist())

    @cached_property
    def _first(self) -> np.ndarray:
        return self.roster.chances(self.real)[self.senders]
