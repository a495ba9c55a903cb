"""Compares tuned parameters across grids by their range, since each cell tunes its own."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from flray.report.records import CellRecord, History

Tuned = dict[str, Any]


def by_their_ranges(grids: list[History]) -> list[History]:
    """Replaces tuned values by their ranges, unless the same search gave different values."""
    choices = defaultdict(set)
    for run in (run for grid in grids for run in grid.runs):
        for each in run.tuned:
            choices[_search(run, each)].add(each["value"])

    def masked(run: CellRecord) -> CellRecord:
        agreed = (each for each in run.tuned if len(choices[_search(run, each)]) == 1)
        return replace(run, settings=_with_ranges(run.settings, agreed))

    return [replace(grid, runs=list(map(masked, grid.runs))) for grid in grids]


def _search(run: CellRecord, tuned: Tuned) -> tuple[Any, ...]:
    """A key for the search that chose this value. A defence has one for all attacks."""
    settings = _with_ranges(run.settings, run.tuned).items()
    own = (item for item in settings if _is_attacks(tuned["key"]) or not _is_attacks(item[0]))
    return tuned["key"], *sorted(own)


def _is_attacks(key: str) -> bool:
    return key.partition(".")[0] == "attack"


def _with_ranges(settings: dict[str, str], tuned: Iterable[Tuned]) -> dict[str, str]:
    found = dict(settings)
    for each in tuned:
        parts, within = each["key"].split("."), f"{each['low']} to {each['high']}"
        key = ".".join(parts[:2])  # deeper ones are a part of that setting's text
        if len(parts) == 2:
            found[key] = within
        elif key in found:
            chosen = re.escape(f"{parts[-1]}={each['value']}")
            found[key] = re.sub(
                rf"\b{chosen}(?=[,)])", f"{parts[-1]}={within}", found[key], count=1
            )
    return found
