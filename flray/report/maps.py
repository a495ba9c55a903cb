"""The heat maps, in one form that the page, the tables and the pictures all draw from."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, ListedColormap, to_hex

from flray.report import readings
from flray.report.layout import Facet
from flray.report.readings import Measure, Measurement
from flray.results import SCORES, Score

NO_VALUE = "#eeeeee"
DEPTH = 0.8
CLEAN_MODEL = ": clean model"


@dataclass(frozen=True)
class Quantity:
    key: str
    title: str
    measure: Measure
    colours: str
    factor: float = 100
    """From the stored unit to the one in the title."""
    top: float = 100
    """Where the colour scale ends, unless a value is larger."""
    digits: str = "z.1f"
    better: int = 0
    """1 if the defender wants it high, -1 if low."""

    @cached_property
    def colormap(self) -> Colormap:
        """Without its darkest part, which would print as black."""
        return ListedColormap(colormaps[self.colours](np.linspace(0, DEPTH, 256)))


def _of_score(metric: str, score: Score) -> Quantity:
    measure, colours = partial(readings.score, metric), "Blues" if score.better > 0 else "Reds"
    if score.is_share:
        return Quantity(metric, f"{score.title} (%)", measure, colours, better=score.better)
    return Quantity(metric, score.title, measure, colours, 1, 1, "z,.3f", score.better)


# Each scale runs from light to dark, so that it can be read in grey.
ACCURACY = Quantity("accuracy", "Accuracy (%)", readings.accuracy, "GnBu", better=1)
LOSS = Quantity(
    "accuracy_loss",
    "Accuracy lost to the attack (points)",
    readings.accuracy_loss,
    "Reds",
    top=10,
    better=-1,
)
SUCCESS = Quantity(
    "success_rate", "Attack success rate (%)", readings.success_rate, "Reds", better=-1
)
PEAK = Quantity("peak_success", "Peak success rate (%)", readings.peak_success, "Reds", better=-1)
LIFESPAN = Quantity(
    "lifespan", "Lifespan: rounds until success halves", readings.lifespan, "Reds", 1, 0, ",.1f", -1
)
CAUGHT = Quantity(
    "attackers_rejected", "Attackers rejected (%)", readings.attackers_rejected, "Blues"
)
WRONGED = Quantity(
    "honest_rejected", "Honest clients rejected (%)", readings.honest_rejected, "Oranges"
)
SECONDS = Quantity(
    "seconds_a_round", "Seconds a round", readings.seconds_a_round, "Purples", 1, 0, ",.3f"
)
UPLOAD = Quantity(
    "bytes_up_a_round", "Upload a round (MB)", readings.bytes_a_round, "Purples", 1e-6, 0, ",.2f"
)
HEADLINES = (ACCURACY, LOSS, SUCCESS)
FURTHER = tuple(_of_score(metric, score) for metric, score in SCORES.items() if score.title)
TABLED = (PEAK, LIFESPAN, *FURTHER)
"""In the tables too, where any cell has them."""
QUANTITIES = (*HEADLINES, *TABLED, CAUGHT, WRONGED, SECONDS, UPLOAD)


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
        return ", ".join(filter(None, (self.quantity.title, self.facet.title)))

    def tile(self, reading: Measurement | None) -> Tile:
        if not reading or not reading.estimate:
            return Tile(notes=reading.notes if reading else ())
        quantity, found = self.quantity, reading.estimate
        value = found.mean * quantity.factor
        margin = ""
        if found.margin is not None:
            margin = f"± {found.margin * quantity.factor:{quantity.digits}}"
        red, green, blue, _ = quantity.colormap(float(max(value, 0) / (self.top or 1)))
        ink = "#111111" if 0.3 * red + 0.59 * green + 0.11 * blue > 0.5 else "#ffffff"
        colour = to_hex((red, green, blue))
        return Tile(
            f"{value:{quantity.digits}}", margin, reading.notes, colour, ink, quantity.better
        )


def heat_maps(quantity: Quantity, facets: list[Facet]) -> list[HeatMap]:
    """A map for each facet that has this quantity, all on one colour scale."""
    tables = [(facet, rows) for facet in facets if (rows := _readings(quantity, facet))]
    found = [r.estimate for _, rows in tables for _, row in rows for r in row if r and r.estimate]
    top = max([quantity.top, *(each.mean * quantity.factor for each in found)])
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
