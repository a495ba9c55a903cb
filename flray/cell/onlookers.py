"""Stands for several cells' attacks in the rounds before any of them starts."""

from copy import deepcopy

from torch import Tensor

from flray.attacks.base import Attack, NoAttack
from flray.component import with_state

ON_HOLDOUT = "holdout/"
"""Before a probe's name: the onlookers measure each on the holdout too, as its cell would."""


class Onlookers(NoAttack):
    """Attacks nobody, and lets each attack that observes the model do so."""

    attacks: tuple[Attack, ...] = ()
    until: int
    """The round after which the simulation pauses, with a checkpoint."""

    def observe(self, step: Tensor) -> None:
        for place, attack in enumerate(self.attacks):
            with with_state(attack, self.state.setdefault(str(place), deepcopy(attack.state))):
                attack.observe(step)
