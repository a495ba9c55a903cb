"""Finds how hard a move can push before the defence turns it away."""

from collections.abc import Iterable
from functools import cached_property
from math import inf, isfinite
from statistics import fmean

from flray.arithmetic import kernels
from flray.attacks.auto.moves import Move
from flray.attacks.auto.scene import Scene
from flray.attacks.line import Line

LADDER = (0.125, 0.5, 2.0, 16.0, 256.0, 65500.0)
DOUBLINGS = (0.25, 0.5, 1.0, 2.0, 4.0, 64.0)
WEAKEST, MOST_FOR_A_BACKDOOR = 1e-3, 16.0
NEAR = 1.25
AS_GOOD = 0.01  # of the range of the scores
FAINTEST = 0.02  # the least such range that counts, in honest lengths


def rounded(strength: float) -> float:
    """To three digits, which a script can show."""
    return float(f"{strength:.3g}")


class Dial:
    """Scores one move at any strength, and keeps the scores.

    The score is how far the defence's result lies along the push. That needs no pass over any data,
    and sees a push whose harm takes many rounds to show.
    """

    def __init__(self, scene: Scene, move: Move, draws: int = 1) -> None:
        self.scene, self.move, self._draws = scene, move, draws
        self._claims, self._push = scene.claims(move), scene.push(move)
        self.scores: dict[float, float] = {}
        self._harms: dict[float, float] = {}

    @property
    def best(self) -> float:
        """The weakest of the strengths tried that does about as well as any."""
        enough = self.farthest - AS_GOOD * max(self.reach, FAINTEST * self.scene.length)
        return min(strength for strength, score in self.scores.items() if score >= enough)

    @property
    def chosen(self) -> float:
        """The best, or for a backdoor as much less as keeps it from overshooting."""
        if self.scene.aim.wants_any_length:
            return self.best
        strength = min(self.best, MOST_FOR_A_BACKDOOR)
        while strength > WEAKEST and self.harm(strength / 2) > self.harm(strength):
            strength /= 2
        return strength

    @property
    def is_at_an_edge(self) -> bool:
        """Whether a stronger push gets clearly less far."""
        best, low = self.best, min(self.scores.values())
        stronger = (score for strength, score in self.scores.items() if strength > best)
        return min(stronger, default=inf) < (self.scores[best] + low) / 2 and best == self.chosen

    @property
    def farthest(self) -> float:
        return max(self.scores.values())

    @property
    def is_shut_out(self) -> bool:
        """Whether no strength that was tried has made a difference."""
        is_flat = self.farthest - min(self.scores.values()) < FAINTEST * self.scene.length
        return is_flat and max(self.scores) >= DOUBLINGS[-1]

    @property
    def reach(self) -> float:
        """How much the strength has been seen to matter."""
        finite = [score for score in self.scores.values() if isfinite(score)] or [0.0]
        return max(finite) - min(finite)

    def swept(self) -> "Dial":
        """Tries the ladder, but no rung between two that the defence treats alike."""
        is_harmful_as_it_is = self.move.origin in ("copy", "reordered")
        self.tried([WEAKEST] * is_harmful_as_it_is + [*LADDER[::2]])
        low, middle, high = (self.scores[each] for each in LADDER[::2])
        between = [LADDER[1]] + [LADDER[3]] * (
            abs(high - middle) > AS_GOOD * self.reach or middle > low
        )
        return self.tried(between + [LADDER[5]] * (high > middle + AS_GOOD * self.reach))

    def tried(self, strengths: Iterable[float]) -> "Dial":
        for strength in strengths:
            strength = rounded(max(strength, WEAKEST))
            if strength not in self.scores:
                score = self._score(strength)
                self.scores[strength] = score if isfinite(score) else -inf
        return self

    def bisected(self, times: int) -> "Dial":
        for _ in range(times):
            best = self.best
            above = min((each for each in self.scores if each > best), default=best)
            self.tried([(best * above) ** 0.5])
        return self

    def around(self, strength: float) -> "Dial":
        """Follows a strength from an earlier round, in steps that grow until they pass the best."""
        self.tried([strength / NEAR, strength, min(strength * NEAR, max(strength, LADDER[-1]))])
        for ratio in (NEAR**2, NEAR**4, NEAR**16):
            best = self.best
            if best == max(self.scores) and best < LADDER[-1]:
                self.tried([min(best * ratio, LADDER[-1])])
            elif best == min(self.scores):
                self.tried([best / ratio])
        if self.is_at_an_edge or self.best < LADDER[0]:
            # A filter may accept several ranges, and one bad round must not end the attack.
            self.tried(DOUBLINGS)
        return self.bisected(2)

    def harm(self, strength: float) -> float:
        if strength not in self._harms:
            forks = (self.scene.after(self.move, strength, n) for n in range(self._draws))
            self._harms[strength] = fmean(self.scene.aim.harm(fork.model) for fork in forks)
        return self._harms[strength]

    def shelved(self) -> "Dial":
        """Lets go of its line until the next try, since that may hold a copy of all updates."""
        vars(self).pop("_line", None)
        return self

    @cached_property
    def _line(self) -> Line | None:
        move = self.move
        is_one_line = move.roles == "alike" and move.noise == "none" and move.origin != "own"
        if is_one_line and not self._claims and self._draws == 1:
            return self.scene.fork.line(self.scene.origin(move), self._push)
        return None

    def _score(self, strength: float) -> float:
        if self.move.discreet and self.scene.is_noticed(self.move, strength):
            return -2 * self.scene.length  # less than honest updates could take the result back
        if self._line:
            return self._line(strength * self.scene.length).progress
        rows, fork = self.scene.rows(self.move, strength), self.scene.fork
        results = (fork.simulate(rows, self._claims, draw).update for draw in range(self._draws))
        return fmean(float(kernels.dots(update[None], self._push)) for update in results)
