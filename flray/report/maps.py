"""The heat maps, in one form that the page, the tables and the pictures all draw from."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from math import isfinite
from string import ascii_lowercase

from matplotlib.colors import to_hex

from flray.report import readings
from flray.report.estimates import rounded
from flray.report.layout import Facet
from flray.report.quantities import SUCCESS, Quantity
from flray.report.readings import Measurement

NO_VALUE = "#eeeeee"
CLEAN_MODEL = ": clean model"


@dataclass(frozen=True)
class Tile:
    value: str = ""
    margin: str = ""
    notes: tuple[str, ...] = ()
    colour: str = NO_VALUE
    ink: str = "#555555"
    better: int = 0
    is_best: bool = False


@dataclass(frozen=True)
class HeatMap:
    quantity: Quantity
    facet: Facet
    rows: list[tuple[str, list[Tile]]]
    top: float

    @property
    def title(self) -> str:
        return self.facet.titled(self.quantity.title)

    @property
    def is_worth_showing(self) -> bool:
        """A map without a number is left out, unless it is of a result that somebody looks for."""
        is_awaited = self.quantity.section not in ("detection", "cost")
        return is_awaited or any(tile.value for _, row in self.rows for tile in row)

    def tile(self, reading: Measurement | None) -> Tile:
        if not reading or not reading.estimate:
            return Tile(notes=reading.notes if reading else ())
        quantity, found = self.quantity, reading.estimate
        value = found.mean * quantity.factor
        margin = found.margins(quantity.limits, quantity.factor, quantity.digits)
        depth = min(value / (self.top or 1), 1) if value > 0 else 0
        red, green, blue, _ = quantity.colormap(float(depth))
        ink = "#111111" if 0.3 * red + 0.59 * green + 0.11 * blue > 0.5 else "#ffffff"
        colour = to_hex((red, green, blue))
        text = rounded(value, quantity.digits)
        return Tile(text, margin, reading.notes, colour, ink, quantity.better)


def footnotes(notes: Iterable[str]) -> tuple[dict[str, str], str]:
    """A letter or two for each distinct note of some tiles, and the legend: `a: diverged`."""
    letters = ("".join(each) for n in (1, 2, 3) for each in product(ascii_lowercase, repeat=n))
    marks = dict(zip(dict.fromkeys(notes), letters, strict=False))
    return marks, "; ".join(f"{mark}: {note}" for note, mark in marks.items())


def heat_maps(quantity: Quantity, facets: list[Facet]) -> list[HeatMap]:
    """A map for each facet that has this quantity, all on one colour scale."""
    tables = [(facet, rows) for facet in facets if (rows := _readings(quantity, facet))]
    found = [r.estimate for _, rows in tables for _, row in rows for r in row if r and r.estimate]
    top = max(
        [quantity.top, *(each.mean * quantity.factor for each in found if isfinite(each.mean))]
    )
    maps = []
    for facet, rows in tables:
        drawn = HeatMap(quantity, facet, [], top)
        drawn.rows.extend((label, [drawn.tile(each) for each in row]) for label, row in rows)
        maps.append(drawn)
    return maps


def _readings(quantity: Quantity, facet: Facet) -> list[tuple[str, list[Measurement | None]]]:
    measures = {"": quantity.measure}
    if quantity is SUCCESS:
        measures[CLEAN_MODEL] = readings.clean_rate
    columns = facet.columns
    rows = [
        (label + suffix, [measure(row[column]) if column in row else None for column in columns])
        for label, row in facet.rows.items()
        for suffix, measure in measures.items()
    ]
    return [(label, row) for label, row in rows if any(row)]
