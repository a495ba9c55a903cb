"""Names and colours for the lines of MLflow's charts: one for each setting, whatever its seeds."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain, cycle, repeat
from typing import Any, NamedTuple

from flray.grid.cells import Cell
from flray.labels import value_label

PALETTE_SIZE = 29
COLOURS = {
    **{"#2272b4": 26, "#de7921": 15, "#308613": 7, "#c83243": 1, "#8a63bf": 3, "#8396a5": 12},
    **{"#a6630c": 0, "#e65b77": 23, "#04867d": 6, "#4299e0": 27, "#b45091": 2, "#3ba65e": 19},
}
"""Those of MLflow's palette that stand out on white and in dark mode, with their place in it."""
LONGEST = 200


class LegendEntry(NamedTuple):
    name: str
    colour: str
    has_goal: bool = False
    """Whether the chart of the success rate draws it."""

    def group_name(self, tag: str) -> str:
        """The value of this tag by which MLflow gives the mean of the line's runs its colour.

        MLflow colours a group by a checksum of its name, so spaces, which no page shows, are added.
        """
        return self.name + " " * _spaces_needed(group_id(tag, self.name), COLOURS[self.colour])


def group_id(tag: str, value: str) -> str:
    return f"tag.{tag}.{value}"


def lines_of(cells: list[Cell], colours: Mapping[str, str] = {}) -> dict[str, LegendEntry]:
    """Each cell's entry, by its id. `colours` are those that cells' runs have already.

    A name starts with a number, since MLflow cuts names short.
    """
    axes = [axis for axis in cells[0].coordinates if axis != "seed"]
    short = {axis: _short_labels([cell.coordinates[axis] for cell in cells]) for axis in axes}
    names = {cell.id: _name(cell, short) for cell in cells}
    settings = {names[cell.id]: cell for cell in sorted(cells, key=_place_in_legends)}
    owners = {colour: names[id] for id, colour in colours.items() if colour in COLOURS}
    kept = {name: colour for colour, name in owners.items()}
    free = chain((each for each in COLOURS if each not in kept.values()), cycle(COLOURS))
    digits = len(str(len(settings)))
    lines = {
        name: LegendEntry(
            f"{number:0{digits}} {name[:LONGEST]}",
            kept.get(name) or next(free),
            cell.config.attack.has_goal and not cell.incompatibility,
        )
        for number, (name, cell) in enumerate(settings.items(), 1)
    }
    return {id: lines[name] for id, name in names.items()}


def _place_in_legends(cell: Cell) -> tuple[bool, ...]:
    """Every chart's legend lists all lines and shows the first few, so those must be on all charts.

    Only a targeted attack has a success rate, and a coordinate-wise rule gives no weights.
    """
    rule = cell.config.rule
    is_by_coordinate = bool(rule and rule.ranks_coordinates)
    return bool(cell.incompatibility), not cell.config.attack.has_goal, is_by_coordinate


@lru_cache(1024)
def _spaces_needed(text: str, place: int) -> int:
    """Fewer than 180 reach every place, whatever the text."""
    units = memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:]
    places = _places(chain(units, repeat(ord(" "))))
    return next(n for n, at in enumerate(places, 1 - len(units)) if n >= 0 and at == place)


def _places(units: Iterator[int]) -> Iterator[int]:
    """The place in its palette that MLflow gives a name, after each of its UTF-16 units."""
    low = high = 0
    for unit in units:
        low = (low + unit) % 255
        high = (high + low) % 255
        yield (low | high << 8) % PALETTE_SIZE


def _short_labels(values: list[Any]) -> dict[str, str]:
    """Shortens a component's label to its name, if no other value of the axis has that name."""
    bare = {
        value_label(v): v.get("name") if isinstance(v, dict) else value_label(v) for v in values
    }
    uses = Counter(bare.values())
    return {label: name if name and uses[name] == 1 else label for label, name in bare.items()}


def _name(cell: Cell, short: dict[str, dict[str, str]]) -> str:
    labels = {axis: own[value_label(cell.coordinates[axis])] for axis, own in short.items()}
    attack, defense = labels.pop("attack", cell.attack), labels.pop("defense", cell.defense)
    return ", ".join([f"{attack} vs {defense}", *(f"{axis}={v}" for axis, v in labels.items())])
