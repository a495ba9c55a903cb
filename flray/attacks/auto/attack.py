"""The attack that searches for a defence's hole."""

from typing import Literal

import numpy as np
from torch import Tensor

from flray.attacks.auto.chronicle import CLEARLY_MORE, Chronicle
from flray.attacks.auto.lookahead import Plan
from flray.attacks.auto.moves import Move
from flray.attacks.auto.planning import choose
from flray.attacks.auto.playing import MoveAttack
from flray.attacks.auto.scene import Scene
from flray.attacks.auto.screening import Screening
from flray.attacks.auto.spreading import contagious
from flray.attacks.auto.steering import past_repair, refitted, slow_reach, strike
from flray.attacks.auto.strength import FAINTEST, LADDER, rounded
from flray.attacks.base import CraftContext
from flray.attacks.finding import Finding
from flray.component import Need, Sizes

SEARCH_GROWTH = 5  # it searches in its rounds 1, 6, 31, 156 and so on, and in its last
LATER_SHARE = 0.25  # of the single changes, in a search after the first
SWING = 0.7
LOOK_EVERY, OPENED = 4, 3  # so many times the slow pushes' earlier reach calls for a search
NO_MOVE = Finding(
    "The attackers sent their honest updates.",
    {"name": "none"},
    ("No move could be made: the honest updates were zero, or no sample could take the trigger.",),
)


class AutoAttack(MoveAttack):
    """Searches for the move that gets the most harm past a copy of the defence.

    It varies the direction, the layers and coordinates, the attackers' roles, their timing, their
    claims and the strength. It scores each on the attackers' own data, and plays the best some
    rounds ahead. It says what worked, and logs a config that replays it. A search that finds
    nothing is no proof of robustness.
    """

    name = "auto"
    source = "flray's own, after Croce and Hein 2020"
    revision = 2
    needs_last_round = True

    version: Literal[1] = 1
    """Of the search. Results of one version can be compared."""
    may_lie: bool = True
    """Whether the search includes false reports and sample counts."""

    def memory_needed(self, sizes: Sizes) -> Need:
        # Each plan in the race has a round's updates, and each move tried has its push.
        return Need(
            32 * sizes.matrix + 120 * sizes.vector, kept=(4 + 5 * self.has_goal) * sizes.vector
        )

    def move(self, scene: Scene, context: CraftContext) -> tuple[Move, float]:
        rng = np.random.default_rng([scene.seed, 3, scene.round])
        rounds_left = context.last_round - scene.round + 1
        plan = self._plan(scene, rng, rounds_left)
        move, strength = plan.in_round(scene.round)
        strength = rounded(strength * (self._chronicle.margin if plan.is_at_an_edge else 1))
        if context.victim:
            strength = contagious(scene, move, strength)
        elif self._chronicle.margin == 1:
            strength = past_repair(scene, move, strength)
        context.log("harm", self._chronicle.note_move(scene, move, strength))
        return move, strength

    def observe(self, step: Tensor) -> None:
        super().observe(step)
        self._chronicle.note_step(step)

    def explain(self) -> Finding | None:
        if not (script := self._chronicle.script()):
            return NO_MOVE if self.plant and "seed" in self.state else None
        kept = self.model_dump(mode="json", exclude_defaults=True, exclude={"version", "may_lie"})
        replay = {"name": "scripted", **kept, "script": script}
        return Finding(self._chronicle.sentence(), replay, self._chronicle.doubts())

    @property
    def _chronicle(self) -> Chronicle:
        return Chronicle(self.state.setdefault("chronicle", {}))

    def _plan(self, scene: Scene, rng: np.random.Generator, rounds_left: int) -> Plan:
        """The plan in use, fitted anew, unless a search is due or a strike gets through."""
        state = self.state
        state["turn"] = state.get("turn", 0) + 1
        if "plan" not in state:
            return self._kept(self._searched(scene, rng, None, rounds_left))
        plan = Plan(**state["plan"] | {"move": Move(**state["plan"]["move"])})
        if plan.move in self._chronicle.refuted:
            return self._kept(self._searched(scene, rng, None, rounds_left))
        if plan.is_fitted:
            plan = refitted(scene, plan, state["draws"])
        harm = scene.aim.harm(scene.after(*self._kept(plan).in_round(scene.round)).model)
        # Under repeated blows the model swings, and any other move would seem to do as well.
        are_blows = not plan.is_fitted and plan.strength >= LADDER[4]
        if harm >= scene.aim.ruin * (SWING if are_blows else 1):
            return plan
        is_due = rounds_left == 1 or state["turn"] >= state["next_search"]
        if scene.round >= plan.until if plan.until else (is_due or self._has_opened(scene)):
            return self._kept(self._searched(scene, rng, plan, rounds_left))
        # A plan that waits has a good name to lose, which only ruin is worth.
        return (
            strike(scene, rng, plan, scene.aim.ruin if plan.until else harm + CLEARLY_MORE) or plan
        )

    def _has_opened(self, scene: Scene) -> bool:
        """Whether the defence has begun to let the slow pushes through. That counts once."""
        state = self.state
        if state["turn"] % LOOK_EVERY or state.get("least_reach", 0) is None:
            return False
        reach = slow_reach(scene)
        least = min(state.get("least_reach", reach), reach)
        has_opened = reach > OPENED * max(least, FAINTEST)
        state["least_reach"] = None if has_opened or least > OPENED * FAINTEST else least
        return has_opened

    def _kept(self, plan: Plan) -> Plan:
        self.state["plan"] = vars(plan) | {"move": plan.move.choices()}
        return plan

    def _searched(
        self, scene: Scene, rng: np.random.Generator, plan: Plan | None, rounds_left: int
    ) -> Plan:
        state, turn = self.state, self.state["turn"]
        due = state.get("next_search", 0)
        known = [plan.move] if plan and plan.strength else []
        known += [Move(**each) for each in state.get("leaders", ())]
        may_claim = ["report"] + ["samples"] * (not self.claim_samples) if self.may_lie else []
        state["searches"] = state.get("searches", 0) + 1
        is_whole = not plan or plan.until or (state["searches"] == 2 and scene.fork.remembers)
        screening = Screening(scene, rng, may_claim, self._chronicle.refuted)
        leaders = screening.leaders(known, 1.0 if is_whole else LATER_SHARE * (rounds_left > 1))
        choice = choose(screening, leaders, plan, rounds_left)
        state["leaders"] = [each.move.choices() for each in leaders[:2]]
        state["draws"] = screening.draws
        # A ruinous move cuts a search short, so the rest is due soon after it stops working.
        is_cut_short = leaders[0].harm >= scene.aim.ruin
        state["next_search"] = turn + 2 if is_cut_short else SEARCH_GROWTH * turn + 1
        if not is_cut_short and turn < due:  # one out of turn leaves the others in place
            state["next_search"] = due
        if rounds_left > 1:
            self._chronicle.note_search(choice.gain)
        return choice.plan
