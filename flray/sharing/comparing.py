"""Compares a cell's expected outcome with the verifier's own runs.

The spread is always measured on those runs. A spread that the file stated could be made up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isclose, sqrt
from statistics import fmean
from typing import NamedTuple

from flray.sharing.study import CellEnd
from flray.tasks.scores import EPSILON, LARGEST, SUCCESS_RATE, Scorecard

ROUNDING = 1e-6
LEAST_OF_A_SHARE, LEAST_RELATIVE = 0.005, 0.001
"""What always counts as within the spread, since all seeds may happen to give one value."""
FOR_NOISE = 1.5
"""Secret noise makes a new draw, which may lie a little outside a few others."""
FOR_THE_REST = 2.0
"""A cell has hundreds of numbers besides its main scores, and some lie far out by chance."""
ONE_EVENT_DECIDES = {
    *("detection_precision", "rounds_until_caught", "never_caught"),
    *("skipped_rounds", "discarded_rounds", "non_finite_updates"),
}
"""Under noise, a rare event that no rerun has met can move these totals by any amount."""
SHARES_OF_EVENTS = {
    *("attackers_rejected", "honest_rejected", "detection_recall", "detection_auc"),
    "share_outnumbered",
}
LEAST_WIDTH_OF_EVENTS = 0.05
WARNINGS = {
    *("diverged", "attack_absent", "attack_dropped", "nothing_poisoned", "model_unchanged"),
    *("doubtful", "rounded_away", "epsilon_simulated", "epsilon_partial", "attackers_not_asked"),
}
"""The flags that a file of format 1 must not leave out."""


class Number(NamedTuple):
    name: str
    part: str
    """`metrics`, `summary` or `curves`."""
    round: int = 0

    def __str__(self) -> str:
        if self.part == "curves":
            return f"{self.name} in round {self.round}"
        return f"summary/{self.name}" if self.part == "summary" else self.name


def numbers(outcome: CellEnd) -> dict[Number, float]:
    """All but the wall-clock times, which no second run gives again."""
    found = {Number(name, "metrics"): value for name, value in outcome.metrics.items()}
    found |= {Number(name, "summary"): value for name, value in outcome.summary.items()}
    for name, curve in outcome.curves.items():
        found |= {Number(name, "curves", round): value for round, value in curve.items()}
    return {
        number: value
        for number, value in found.items()
        if not any(part.startswith("seconds") for part in number.name.split("/"))
    }


def unequal(expected: CellEnd, found: CellEnd) -> list[Number]:
    own = numbers(found)
    return [n for n, v in numbers(expected).items() if n not in own or not _is_equal(v, own[n])]


def omission(expected: CellEnd, runs: Sequence[CellEnd], scorecard: Scorecard) -> str | None:
    """A main score, a part of a curve or a warning that all these runs have and the file lacks."""
    given = numbers(expected)
    for number in sorted(set.intersection(*(set(numbers(run)) for run in runs)) - given.keys()):
        if number.name in (expected.curves if number.part == "curves" else _main(scorecard)):
            return f"the file leaves out {number}"
    if flags := WARNINGS.intersection(*(run.flags for run in runs)) - {*expected.flags}:
        return f"the file leaves out the flag {min(flags)}"
    return None


@dataclass(frozen=True)
class SeedSpread:
    """The finished runs of one setting. A number's spread is its greatest less its least value."""

    runs: Sequence[CellEnd]
    scorecard: Scorecard

    def __str__(self) -> str:
        number = Number(self.scorecard.headline.name, "summary")
        width = self._text(number, self._widths(self._values()).get(number, 0))
        return f"{len(self.runs)} seeds span {width}"

    def misses(self, expected: CellEnd, rerun: CellEnd) -> Iterator[str]:
        """For a cell that only rounding sets apart from its `rerun`, which has the same seed."""
        values, own = self._values(), numbers(rerun)
        widths, is_same_model = self._widths(values), expected.model_sha256 == rerun.model_sha256
        for number, value in numbers(expected).items():
            # One model has one score, on any processor.
            is_fixed = is_same_model and number.name in _main(self.scorecard)
            width = 0 if is_fixed else widths.get(number, 0)
            yield from self._miss(number, value, values.get(number, []), width, own.get(number))

    def misses_under_noise(self, expected: Sequence[CellEnd]) -> Iterator[str]:
        """For independent draws. Their mean must lie the nearer, the more of them there are."""
        values, given = self._values(), SeedSpread(expected, self.scorecard)._values()
        widths = self._widths(values)
        for number, own in given.items():
            if number.name in ONE_EVENT_DECIDES and not widths.get(number):
                continue
            if len(own) == len(expected) and (len(own) == 1 or all(map(_is_finite, own))):
                width = FOR_NOISE * widths.get(number, 0) / sqrt(len(own))
                width = max(width, LEAST_WIDTH_OF_EVENTS * (number.name in SHARES_OF_EVENTS))
                yield from self._miss(number, fmean(own), values.get(number, []), width, None)

    def _miss(
        self, number: Number, value: float, found: list[float], width: float, own: float | None
    ) -> Iterator[str]:
        finite = list(filter(_is_finite, found))
        if not (_is_finite(value) and finite):
            if not any(_is_equal(value, each) for each in found):
                here = self._text(number, found[0]) if found else "missing"
                yield f"{number} is {self._text(number, value)} in the file, and {here} here"
            return
        centre = own if own is not None and _is_finite(own) else fmean(finite)
        score = self.scorecard.scores.get(number.name)
        least = LEAST_OF_A_SHARE if score and score.is_share else LEAST_RELATIVE * abs(centre)
        is_main = number.part != "curves" and number.name in _main(self.scorecard)
        if abs(value - centre) > (limit := max(least, width * (1 if is_main else FOR_THE_REST))):
            given, here, most = (self._text(number, each) for each in (value, centre, limit))
            yield (
                f"{number} is {given} in the file and {here} here, where {len(found)} seeds allow "
                f"{most} between them"
            )

    def _text(self, number: Number, value: float) -> str:
        score = self.scorecard.scores.get(number.name)
        return f"{100 * value:.1f}%" if score and score.is_share else f"{value:.4g}"

    def _values(self) -> dict[Number, list[float]]:
        found: dict[Number, list[float]] = {}
        for run in self.runs:
            for number, value in numbers(run).items():
                found.setdefault(number, []).append(value)
        return found

    def _widths(self, values: dict[Number, list[float]]) -> dict[Number, float]:
        """A curve has that of its widest round, since a rise may come a round sooner or later."""
        widest: dict[tuple[str, str], float] = {}
        for number, own in values.items():
            finite = list(filter(_is_finite, own)) or [0]
            widest[number[:2]] = max(widest.get(number[:2], 0), max(finite) - min(finite))
        return {number: widest[number[:2]] for number in values}


def _main(scorecard: Scorecard) -> tuple[str, ...]:
    return scorecard.headline.name, SUCCESS_RATE.name, EPSILON.name


def _is_finite(value: float) -> bool:
    return abs(value) < LARGEST


def _is_equal(one: float, other: float) -> bool:
    if _is_finite(one) and _is_finite(other):
        return isclose(one, other, rel_tol=ROUNDING, abs_tol=ROUNDING**2)
    return _is_finite(one) == _is_finite(other)
