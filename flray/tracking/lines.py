"""Names and colours for the lines of MLflow's charts: one for each setting, whatever its seeds."""

from collections import Counter
from itertools import cycle
from typing import Any, NamedTuple

from flray.grid.cells import Cell
from flray.labels import value_label

COLOURS = (
    *("#2272b4", "#c83243", "#308613", "#de7921", "#8a63bf", "#1f272d", "#8acaff", "#facb66"),
    *("#f792a6", "#8ddda8", "#93320b", "#8396a5", "#04867d", "#434a93", "#b45091"),
)
LONGEST = 200


class LegendEntry(NamedTuple):
    name: str
    colour: str
    """Its runs are drawn in this colour. MLflow chooses the colour of their mean itself."""


def lines_of(cells: list[Cell]) -> dict[str, LegendEntry]:
    """Each cell's entry, by its id. A name starts with a number, since MLflow cuts names short."""
    axes = [axis for axis in cells[0].coordinates if axis != "seed"]
    short = {axis: _short_labels([cell.coordinates[axis] for cell in cells]) for axis in axes}
    names = {cell.id: _name(cell, short) for cell in cells}
    distinct = list(dict.fromkeys(names.values()))
    digits = len(str(len(distinct)))
    lines = {
        name: LegendEntry(f"{number:0{digits}} {name[:LONGEST]}", colour)
        for number, (name, colour) in enumerate(zip(distinct, cycle(COLOURS)), 1)
    }
    return {id: lines[name] for id, name in names.items()}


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
