"""Stands in for several cells' attacks in the rounds before any of them starts."""

from copy import deepcopy

from torch import Tensor

from flray.attacks.base import Attack, NoAttack
from flray.component import with_state
from flray.config.sections import Evaluation


class Observers(NoAttack):
    """Attacks nobody, and lets each attack that observes the model do so."""

    attacks: tuple[Attack, ...] = ()

    def observe(self, step: Tensor) -> None:
        for place, attack in enumerate(self.attacks):
            with with_state(attack, self.state.setdefault(str(place), deepcopy(attack.state))):
                attack.observe(step)


class EvaluationOfAll(Evaluation):
    """Its probes are those cells' goals, which each cell would measure on the holdout too."""

    scores_probes_on_holdout = True
