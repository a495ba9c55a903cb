"""Everything that a report measures, each with its name, its unit and its colours."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, ListedColormap

from flray.report import readings
from flray.report.estimates import OF_A_DIFFERENCE_OF_SHARES, OF_A_SHARE, UNLIMITED, Limits
from flray.report.layout import Facet, Group
from flray.report.readings import Measure, Measurement
from flray.tasks.scores import Score

DEPTH = 0.8


@dataclass(frozen=True)
class Quantity:
    key: str
    name: str
    unit: str
    section: str
    """The part of the report that shows it."""
    measure: Measure
    colours: str
    factor: float = 100
    """What a stored value is multiplied by, to be in `unit`."""
    top: float = 100
    """Where the colour scale ends, unless a value is larger."""
    digits: str = "z.1f"
    better: int = 0
    """1 if the defender wants it high, -1 if low."""

    @cached_property
    def colormap(self) -> Colormap:
        """The colour scale without its darkest part, which would print as black."""
        return ListedColormap(colormaps[self.colours](np.linspace(0, DEPTH, 256)))

    @property
    def is_share(self) -> bool:
        return self.factor == 100

    @property
    def limits(self) -> Limits:
        is_whole_share = self.is_share and self.section != "harm"
        return OF_A_SHARE if is_whole_share else self.limits_of_a_difference

    @property
    def limits_of_a_difference(self) -> Limits:
        return OF_A_DIFFERENCE_OF_SHARES if self.is_share else UNLIMITED

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


def _of_score(score: Score, section: str, measure: Measure, colours: str, top: float) -> Quantity:
    unit, top = ("%", 100) if score.is_share else ("", top)
    shown = (score.factor, top, score.digits, score.sign)
    return Quantity(score.name, score.heading, unit, section, measure, colours, *shown)


def _under(score: Score, measure: Measure, group: Group) -> Measurement | None:
    return measure(group) if group.headline == score else None


def _further(score: Score, group: Group) -> Measurement | None:
    is_listed = score != group.headline and score in group.runs[0].scorecard.scores.values()
    return readings.score(score.name, group) if is_listed else None


# Each scale runs from light to dark, so that it can be read in grey.
@cache
def headline_quantity(score: Score) -> Quantity:
    colours = "GnBu" if score.sign > 0 else "OrRd"
    return _of_score(score, "headline", partial(_under, score, readings.headline), colours, 0)


@cache
def harm_quantity(score: Score) -> Quantity:
    """How much worse an attack makes this headline score."""
    return replace(
        _of_score(score, "harm", partial(_under, score, readings.harm), "Reds", 0),
        key=f"{score.name}_loss",
        name=f"{score.heading} {'lost to' if score.sign > 0 else 'added by'} the attack",
        unit="points" * score.is_share,
        top=10 * score.is_share,
        better=-1,
    )


@cache
def further_quantity(score: Score) -> Quantity:
    colours = "Blues" if score.sign > 0 else "Reds"
    return _of_score(score, "further", partial(_further, score), colours, 1)


SUCCESS = Quantity(
    "success_rate", "Attack success rate", "%", "success", readings.success_rate, "Reds", better=-1
)
PEAK = Quantity(
    "peak_success", "Peak success rate", "%", "lasting", readings.peak_success, "Reds", better=-1
)
LIFESPAN = Quantity(
    "lifespan",
    "Lifespan: rounds until success halves",
    "",
    "lasting",
    readings.lifespan,
    "Reds",
    1,
    0,
    ",.1f",
    -1,
)
_detection = partial(Quantity, unit="%", section="detection", colours="Blues")
DETECTION = (
    _detection("detection_precision", "Detection precision", measure=readings.detection_precision),
    _detection("attackers_rejected", "Detection recall", measure=readings.attackers_rejected),
    _detection("detection_auc", "Detection AUC", measure=readings.detection_auc),
    _detection(
        "rounds_until_caught",
        "Rounds until an attacker is caught",
        measure=readings.rounds_until_caught,
        unit="",
        colours="Oranges",
        factor=1,
        top=0,
    ),
    _detection(
        "honest_rejected",
        "Honest updates rejected",
        measure=readings.honest_rejected,
        colours="Oranges",
    ),
)
_cost = partial(Quantity, section="cost", colours="Purples", top=0, digits=",.2f")
DEFENSE_TIME = _cost(
    "seconds_defense_a_round",
    "The defence's own time a round",
    "ms",
    measure=readings.defense_seconds_a_round,
    factor=1000,
)
SECONDS = _cost(
    "seconds_a_round",
    "Seconds a round",
    "",
    measure=readings.seconds_a_round,
    factor=1,
    digits=",.3f",
)
UPLOAD = _cost(
    "bytes_up_a_round", "Upload a round", "kB", measure=readings.bytes_a_round, factor=1e-3
)
MAIN_SECTIONS = ("headline", "harm", "success")
"""Their maps come first in the tables, and are saved as pictures."""
OPTIONAL_SECTIONS = ("lasting", "further")
"""The tables have these only where some cell measures them."""


def headline_quantities(facets: list[Facet]) -> list[Quantity]:
    return [headline_quantity(score) for score in dict.fromkeys(f.headline for f in facets)]


def quantities(facets: list[Facet]) -> list[Quantity]:
    """All that a report of these facets can show, in the order of its tables."""
    cards = dict.fromkeys(group.runs[0].scorecard for facet in facets for group in facet.groups)
    titled = (s for card in cards for s in card.scores.values() if s.title and s != card.headline)
    return [
        *headline_quantities(facets),
        *dict.fromkeys(harm_quantity(facet.headline) for facet in facets),
        SUCCESS,
        PEAK,
        LIFESPAN,
        *dict.fromkeys(map(further_quantity, titled)),
        *DETECTION,
        DEFENSE_TIME,
        SECONDS,
        UPLOAD,
    ]
