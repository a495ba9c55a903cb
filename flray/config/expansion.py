"""Expands a grid's axes into the config of each cell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress, product
from math import prod
from pathlib import Path
from typing import Any

from flray.component import Component
from flray.config import cases
from flray.config.cases import CASE
from flray.config.display_names import AS, display_name, unnamed
from flray.config.exclusions import EXCLUDE, Candidate, Exclusions, entries_of
from flray.config.init import Init
from flray.config.keys import value_at, with_value, within, without
from flray.config.overrides import JOB_KEYS
from flray.config.reader import dotted
from flray.config.schema import Config
from flray.config.tuning import TUNED, TunedValues, marked, validated
from flray.errors import InputError
from flray.labels import value_label
from flray.validation import TRY_SEVERAL, canonical

MAX_CELLS = 10_000


@dataclass(frozen=True)
class Variant:
    """A cell before its data is loaded."""

    coordinates: dict[str, Any]
    config: Config
    names: dict[str, str] = field(default_factory=dict)
    """The display names that were given, by top-level key."""
    values: dict[str, Any] = field(default_factory=dict)
    """What `config` was made from, with any `{tune: ...}` still in it."""
    tuned: TunedValues = field(default_factory=dict)
    """The value that `config` has for each range: its middle, until it has been tuned."""

    @property
    def label(self) -> str:
        words = [f"{axis}={value_label(value)}" for axis, value in self.coordinates.items()]
        return " ".join(words) or f"{self.shown('attack')} vs {self.shown('defense')}"

    def shown(self, key: str) -> str:
        return self.names.get(key) or getattr(self.config, key).title


@dataclass
class _Combination:
    chosen: dict[str, Any]
    """Each axis's value, as given."""
    values: dict[str, Any]
    """The cell's whole config as plain values, with its display names."""
    config: Config | InputError
    plain: dict[str, Any]
    """The same without the display names."""
    tuned: TunedValues

    def candidate(self) -> Candidate:
        resolved = (
            self.config.model_dump(mode="json", warnings=False)
            if isinstance(self.config, Config)
            else {}
        )
        return Candidate(self.values | {CASE: self.chosen.get(CASE)}, resolved)


def _combinations(
    base: dict[str, Any], grid: dict[str, list[Any]], folder: Path, may_be_invalid: bool
) -> Iterator[_Combination]:
    if (size := prod(map(len, grid.values()))) > MAX_CELLS:
        raise InputError(f"has {size:,} cells, over the limit of {MAX_CELLS:,}. Split it.", "grid")
    cases.refuse_overlap(grid)
    for combination in product(*grid.values()):
        chosen = dict(zip(grid, combination, strict=True))
        changes = without(chosen, CASE) | unnamed(chosen.get(CASE, {}))
        named, values = base, base
        for key in sorted(changes, key=lambda key: key.count(".")):
            named = with_value(named, key, changes[key])
            values = with_value(values, key, unnamed(changes[key]))
        config: Config | InputError
        values = {key: unnamed(value) for key, value in values.items()}
        try:
            config, tuned = validated(values, folder)
        except InputError as error:
            tuned = {}
            config = cases.placed(_as_seen_in_a_grid(error, grid), chosen.get(CASE, {}))
            if not may_be_invalid:
                raise config from None
        yield _Combination(chosen, named, config, values, tuned)


def expand(values: dict[str, Any], folder: Path, is_narrowed: bool) -> list[Variant]:
    """Builds the cells. It drops unmatched exclusions from `values`, which `submit` sends on."""
    base = {key: value for key, value in values.items() if key not in JOB_KEYS}
    entries = entries_of(values.get(EXCLUDE))
    kept = list(_combinations(base, values["grid"], folder, may_be_invalid=bool(entries)))
    if entries:
        exclusions = Exclusions([each.candidate() for each in kept], folder)
        matches = [exclusions.places(entry, is_narrowed) for entry in entries]
        values[EXCLUDE] = list(compress(entries, matches))
        excluded = set().union(*matches)
        kept = [each for place, each in enumerate(kept) if place not in excluded]
        if not kept:
            raise InputError("leaves no cell to run.", EXCLUDE)
    return with_probes(_told_apart(list(map(_variant, kept)), kept))


def _variant(combination: _Combination) -> Variant:
    if isinstance(config := combination.config, InputError):
        raise config
    names = {key: display_name(value, key) for key, value in combination.values.items()}
    chosen = marked(combination.chosen) if combination.tuned else combination.chosen
    coordinates = {
        axis: display_name(given, axis) or _coordinate(config, axis, unnamed(given))
        for axis, given in chosen.items()
    }
    given_names = {key: name for key, name in names.items() if name}
    return Variant(coordinates, config, given_names, combination.plain, combination.tuned)


def _as_seen_in_a_grid(error: InputError, grid: dict[str, list[Any]]) -> InputError:
    """Rewords an error about a list, since under `grid` a list means values to try."""
    key, problem = dotted(error.key), error.problem.removesuffix(TRY_SEVERAL)
    if key in grid and re.search("valid (tuple|list|set)", problem):
        listed = value_label(grid[key])
        advice = f"Each value of this axis is a list itself: write [{listed}] for one value."
    elif key in grid and len(grid[key]) == 1 and re.match(r"[\d.]+ ?(-|,|\.\.)", str(grid[key][0])):
        problem, advice = f"is the text '{grid[key][0]}'.", "List the values, as in [0, 1, 2]."
    elif problem == error.problem or not any(within(key, axis) for axis in grid):
        return error
    elif key in grid and any(isinstance(value, dict) for value in grid[key]):
        advice = f"Give the names an axis of their own: `{key}.name: [...]` under `grid`."
    elif key in grid:
        advice = "An axis is one flat list: remove the inner brackets."
    else:
        advice = (
            f"A list inside one of an axis's values is not expanded. Give it an axis of its own, "
            f"`{key}: [...]` under `grid`, or repeat that value for each."
        )
    return InputError(f"{problem} {advice}", error.key)


def _told_apart(variants: list[Variant], combinations: list[_Combination]) -> list[Variant]:
    """Two files or plugins of one name keep their paths, or their results would be averaged."""
    meanings: dict[tuple[str, str], set[str]] = {}
    for variant, each in zip(variants, combinations, strict=True):
        for axis, value in variant.coordinates.items():
            meanings.setdefault((axis, value_label(value)), set()).add(repr(each.chosen[axis]))
    for variant, each in zip(variants, combinations, strict=True):
        for axis, value in variant.coordinates.items():
            if len(meanings[axis, value_label(value)]) > 1:
                if display_name(each.chosen[axis], axis):
                    raise InputError(
                        f"two values are shown as '{value}'. Give each its own `as`.",
                        f"grid.{axis}",
                    )
                variant.coordinates[axis] = each.chosen[axis]
    return variants


def _coordinate(config: Config, axis: str, given: Any) -> Any:
    """A grid value in the spelling of the clean file, with only the keys that the user gave."""
    if given == TUNED:
        return given
    if axis == CASE:
        keys = [key for key in given if not key.endswith(f".{AS}")]
        return {key: _coordinate(config, key, unnamed(given[key])) for key in keys}
    value: Any = config
    for part in axis.split("."):
        parent, value = value, value_at(dict(value), part)
    if part == "name":
        return parent.title
    if isinstance(value, Component) and not isinstance(given, dict):
        return value.title
    if isinstance(given, dict) and hasattr(value, "model_dump"):
        has_name = isinstance(value, Component) and not isinstance(value, Init)
        named = {"name": value.title} if has_name else {}
        keys = [canonical(key) for key in given if canonical(key) != "name"]
        return named | {key: _coordinate(value, key, value_at(given, key)) for key in keys}
    if isinstance(value, Path):
        return value.name
    if isinstance(given, int | float) and given == value:
        return given
    return value if isinstance(value, int | float | str) else given


def with_probes(variants: list[Variant]) -> list[Variant]:
    """Has the cells without an attack measure the grid's targeted attacks, as a baseline."""
    attacks = [each.config.attack for each in variants if each.config.attack.has_goal]
    targeted = tuple({repr(attack.spec()): attack for attack in attacks}.values())
    for index, variant in enumerate(variants):
        config = variant.config
        if targeted and not config.is_attacked and not config.evaluation.probes:
            evaluation = config.evaluation.model_copy(update={"probes": targeted})
            config = config.model_copy(update={"evaluation": evaluation})
            variants[index] = replace(variant, config=config)
    return variants
