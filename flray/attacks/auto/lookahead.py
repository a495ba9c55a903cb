"""Plays moves some rounds ahead, among stand-ins for the honest clients.

One round does not show harm that adds up slowly, nor what a defence with a memory will do later.
"""

from dataclasses import dataclass, field, replace
from math import inf
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from flray.attacks.auto.moves import BEHAVING, Move
from flray.attacks.auto.scene import Scene
from flray.attacks.auto.strength import LADDER, NEAR, Dial
from flray.attacks.foresight import AttackerData
from flray.attacks.tools import length, mean
from flray.component import Memory

FADING = 0.95
HALF = 0.5**0.5  # of a variance
TRAININGS = 4  # for the stand-ins' mean, whose noise would hide what a push against it does
LONGEST_WAIT = 24
# The stand-ins train on the very samples that a push is made from, and so undo a steady one faster
# than real clients do. Their mean is also noisier, which flatters every push along a gradient.
STEADY_BONUS, SLOW_BONUS = 0.25, 0.4


@dataclass(frozen=True)
class Plan:
    """What the attackers do until they search again."""

    move: Move
    strength: float
    is_fitted: bool = True
    """The strength follows the edge of what the defence accepts. Otherwise it stays."""
    rests: int | None = None
    """They behave in the even rounds (0) or in the odd ones (1)."""
    is_at_an_edge: bool = False
    until: int | None = None
    """The round in which to search again, since a strike will then get through."""

    def in_round(self, round: int) -> tuple[Move, float]:
        return (BEHAVING, 0.0) if round % 2 == self.rests else (self.move, self.strength)


class StandIns:
    """Honest updates for the rounds ahead, from the attackers' own training.

    Their mean is that of a few attackers' updates, corrected by how far that is from the real mean
    at the real model. Half their scatter is those attackers', so that a harm which only some
    clients would repair looks as it would. The other half is the real round's, on a side that is
    drawn anew, so that no rule is misled round after round by the same deviation.
    """

    def __init__(self, scene: Scene, rng: np.random.Generator) -> None:
        self._scene, self._rng = scene, rng
        self._deviations = torch.cat([scene.own, scene.fork.others]) - scene.mean
        self._rounds: list[tuple[Tensor, Tensor]] = []
        self._memory: list[Memory] = []

    def at(self, model: Tensor, ahead: int, memory: list[Memory]) -> tuple[Tensor, list[Memory]]:
        """A row for each attacker and then for each other client, and their algorithm's state."""
        scene, count = self._scene, len(self._deviations)
        if ahead > len(self._rounds):
            unmoved, self._memory = self._trained(scene.model, ahead, self._memory)
            sides = torch.from_numpy(2.0 * self._rng.integers(2, size=(count, 1)) - 1).to(model)
            correction = FADING**ahead * (scene.mean - mean(unmoved))
            self._rounds.append((correction, sides / (length(unmoved) or 1.0)))
        (correction, sides), attackers = self._rounds[ahead - 1], len(scene.own)
        updates, memory = self._trained(model, ahead, memory)
        rows = self._deviations * (sides * (HALF * length(updates)))
        rows.add_(updates[torch.arange(count) % TRAININGS], alpha=HALF)
        offset = mean(rows[attackers:] if count > attackers else rows)
        return rows.add_(mean(updates) + correction - offset), memory

    def _trained(
        self, model: Tensor, ahead: int, memory: list[Memory]
    ) -> tuple[Tensor, list[Memory]]:
        return trained_by_attackers(self._scene.aim.own, len(self._scene.own), model, ahead, memory)


def trained_by_attackers(
    own: AttackerData, attackers: int, model: Tensor, draw: int, memory: list[Memory]
) -> tuple[Tensor, list[Memory]]:
    """A few honest updates, on the attackers' data in turn, and their algorithm's next states."""
    results = [
        own.train(model, number % attackers, TRAININGS * draw + number, state)
        for number, state in enumerate(memory or [{}] * TRAININGS)
    ]
    return torch.stack([update for update, _ in results]), [state for _, state in results]


@dataclass
class Rollout:
    """A plan as far as it has been played."""

    plan: Plan
    scene: Scene
    stand_ins: StandIns
    played: int = 0
    harm: float = -inf
    is_over: bool = False
    memory: list[Memory] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._now = self.plan

    def play_to(self, rounds: int) -> None:
        """The harm is the mean of the last few rounds', since a model under attack may swing."""
        aim, harms = self.scene.aim, []
        while self.played < rounds and not self.is_over:
            self.step(*self._fitted().in_round(self.scene.round))
            if self.played >= rounds - 1 - rounds // 10 or self.is_over:
                harms.append(aim.harm(self.scene.model))
        if harms:
            bonuses = {each.direction: STEADY_BONUS for each in aim.steady}
            in_time = min(self.scene.round / aim.heats[-1], 1) ** 2  # a short run ends too soon
            bonuses |= {each.direction: SLOW_BONUS * in_time for each in aim.slow}
            harm, bonus = fmean(harms), bonuses.get(self.plan.move.direction, 0)
            # It fades as the harm grows, or a slow push would be preferred to one that ruins.
            self.harm = harm + bonus * abs(harm) * min(max(1 - 2 * harm / aim.ruin, 0) * 1.5, 1)

    def step(self, move: Move, strength: float) -> None:
        scene = self.scene
        fork = scene.after(move, strength)
        self.played, model, count = self.played + 1, fork.model, len(scene.own)
        rows, self.memory = self.stand_ins.at(model, self.played, self.memory)
        self.is_over = not rows.sum().isfinite()
        self.scene = replace(
            scene,
            fork=fork.meeting(rows[count:]),
            own=rows[:count],
            round=scene.round + 1,
            last_step=(model - scene.model) / scene.server_lr,
            drift=scene.drift_after(move),
        )

    def _fitted(self) -> Plan:
        plan, old = self._now, self._now.strength
        if self.played and plan.is_fitted and plan.is_at_an_edge:
            dial = Dial(self.scene, plan.move).tried([old / NEAR**2, old, old * NEAR])
            self._now = replace(plan, strength=dial.best)
        return self._now


def heat(rollouts: list[Rollout], rounds: int) -> list[Rollout]:
    """Plays them on to so many rounds, and returns them with the most harmful first."""
    for rollout in rollouts:
        rollout.play_to(rounds)
    return sorted(rollouts, key=lambda each: -each.harm)


def ambush(
    scene: Scene, stand_ins: StandIns, conduct: Move, strikes: list[Move], most: int
) -> tuple[Plan, float]:
    """Behaves, and tries the strikes in each round. Returns when to strike, and the harm."""
    rollout = Rollout(Plan(conduct, 0.0, is_fitted=False), scene, stand_ins)
    harms: dict[int, float] = {}
    for ahead in range(min(most, LONGEST_WAIT) - 1):
        rollout.step(conduct, 0.0)
        if rollout.is_over:
            break
        now = rollout.scene
        dial = Dial(now, strikes[ahead % len(strikes)]).tried(LADDER[2:])
        if dial.farthest <= now.length:  # an early model is bad with no strike
            continue
        harms[now.round] = dial.harm(dial.best)
        if harms[now.round] >= scene.aim.ruin:
            break
    when = max(harms, key=harms.__getitem__, default=None)
    return replace(rollout.plan, until=when), harms.get(when or 0, -inf)
