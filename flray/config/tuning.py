"""Reads `{tune: [low, high]}` in place of a number, and the job's `tuning` section."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import floor, isfinite, log10
from pathlib import Path
from typing import Any

from pydantic import Field

from flray.component import Settings
from flray.config.schema import Config
from flray.errors import InputError
from flray.validation import canonical, validate

TUNING, TUNE, TUNED = "tuning", "tune", "tuned"
ATTACKERS = "attack"
DEFENDERS = ("defense", "training", "server", "algorithm", "model", "selection", "compression")
CLIP = "privacy.clip"  # the rest of `privacy` is a guarantee, which tuning would weaken
LOGARITHMIC = 10  # from this ratio of the ends
EDGE = 0.02  # of the range

KeyPath = tuple[str | int, ...]


class Tuning(Settings):
    """How the values of `{tune: [low, high]}` are searched for."""

    trials: int = Field(12, ge=2, le=1000)
    """The trials of each search, so that every attack and defence gets as many."""
    seeds: int = Field(1, ge=1, le=100)
    """How many seeds a trial is averaged over. None of them is a seed of the grid."""
    triggered: float = Field(0.5, ge=0, le=1)
    """Under a targeted attack a defence gets its headline score x (1 - this x success rate). A
    score for which lower is better is divided by that instead."""


@dataclass(frozen=True)
class Range:
    place: KeyPath
    low: float
    high: float
    is_whole: bool = False

    @property
    def key(self) -> str:
        return ".".join(map(canonical, self.place))

    @property
    def is_the_attackers(self) -> bool:
        return self.place[0] == ATTACKERS

    @property
    def middle(self) -> float:
        return self.at(0.5)

    def at(self, share: float) -> float:
        """The value at this share of the range, rounded so that it can be typed again."""
        low, high = self.low, self.high
        value = low * (high / low) ** share if self._is_logarithmic else low + share * (high - low)
        if self.is_whole:
            return round(value)
        unit = min(value, high - low) if self._is_logarithmic else high - low
        return min(max(float(round(value, 2 - floor(log10(unit)))), low), high)

    def is_at_an_edge(self, value: float) -> bool:
        return not self.at(EDGE) < value < self.at(1 - EDGE)

    @property
    def _is_logarithmic(self) -> bool:
        return 0 < LOGARITHMIC * self.low <= self.high


TunedValues = dict[Range, float]


def is_range(value: Any) -> bool:
    return isinstance(value, dict) and list(map(canonical, value)) == [TUNE]


def validated(values: dict[str, Any], folder: Path) -> tuple[Config, TunedValues]:
    """A cell's config with the middle of each range. The ends of the ranges are checked too."""
    try:
        # A plugin's parameter may itself be a mapping with that one key.
        return validate(Config, values, folder), {}
    except InputError:
        if not (ranges := list(_ranges(values))):
            raise

    def config(choice: TunedValues) -> Config:
        return validate(Config, filled(values, choice), folder)

    def is_whole(one: Range) -> bool:
        if one.low % 1 or one.high % 1:
            return False
        try:
            config(rough | {one: int(one.middle) + 0.5 - (one.middle == one.high)})
        except InputError:
            return True
        return False

    wholly = {each: replace(each, is_whole=not (each.low % 1 or each.high % 1)) for each in ranges}
    rough = {each: whole.middle for each, whole in wholly.items()}
    config(rough)
    middles = {(own := replace(each, is_whole=is_whole(each))): own.middle for each in ranges}
    for each in middles:
        config(middles | {each: each.low})
        config(middles | {each: each.high})
    return config(middles), middles


def filled(values: Any, choice: TunedValues) -> Any:
    return _replaced(values, {each.place: value for each, value in choice.items()})


def marked(value: Any) -> Any:
    """The value with the word `tuned` in place of each range, as tables show it."""
    return _replaced(value, {place: TUNED for place, _ in _found(value)})


def described(choice: TunedValues) -> list[dict[str, Any]]:
    """The chosen values and their ranges as plain data, for a report."""
    return [
        {"key": r.key, "value": value, "low": r.low, "high": r.high, "edge": r.is_at_an_edge(value)}
        for r, value in choice.items()
    ]


def _children(value: Any) -> Any:
    return value.items() if isinstance(value, dict) else enumerate(value)


def _found(value: Any, place: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if is_range(value):
        (ends,) = value.values()
        yield place, ends
    elif isinstance(value, dict | list):
        for key, item in _children(value):
            yield from _found(item, (*place, key))


def _replaced(value: Any, new: Mapping[KeyPath, Any], place: KeyPath = ()) -> Any:
    if place in new:
        return new[place]
    if not isinstance(value, dict | list):
        return value
    items = {key: _replaced(item, new, (*place, key)) for key, item in _children(value)}
    return items if isinstance(value, dict) else list(items.values())


def _ranges(values: dict[str, Any]) -> Iterator[Range]:
    for place, ends in _found(values):
        key = Range(place, 0, 1).key
        if place[0] not in (ATTACKERS, *DEFENDERS) and key != CLIP:
            raise InputError(
                "cannot be tuned, since all cells must share it. List its values under `grid`. "
                f"Only {CLIP} and parameters of {', '.join((ATTACKERS, *DEFENDERS))} can be tuned.",
                key,
            )
        are_numbers = isinstance(ends, list) and all(type(end) in (int, float) for end in ends)
        if not (are_numbers and len(ends) == 2 and ends[1] - ends[0] > 0 and isfinite(sum(ends))):
            raise InputError(
                f"`tune` takes two numbers, the lower first, as in [0.01, 10], but has {ends}.", key
            )
        yield Range(place, *ends)
