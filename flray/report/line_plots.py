"""Line plots with bands, in one form that both the page and the PDFs draw from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite, log10
from typing import NamedTuple, TypeVar

from matplotlib.ticker import LogLocator, MaxNLocator

from flray.escaping import slug
from flray.report.curves import HEADROOM
from flray.report.layout import blocks
from flray.report.quantities import Quantity

Drawn = TypeVar("Drawn")

# A colour, dashes and a marker. The last two tell the lines apart in grey.
STROKES: tuple[tuple[str, tuple[float, ...], str], ...] = (
    ("#000000", (), "o"),
    ("#d55e00", (4, 2), "s"),
    ("#0072b2", (1, 1.5), "^"),
    ("#009e73", (6, 1.5, 1, 1.5), "D"),
    ("#aa4499", (8, 1.5), "v"),
    ("#777777", (4, 1, 1, 1, 1, 1), "X"),
    ("#b8860b", (2, 3), "P"),
    ("#3fa9dc", (8, 1.5, 3, 1.5), "<"),
)
LOG_FROM = 20  # the ratio of an axis's ends
PADDING, CLOSEST_TICKS = 0.04, 0.11  # of an axis's length


class PlotPoint(NamedTuple):
    x: float
    mean: float
    """NaN leaves a gap in the line."""
    low: float
    high: float


class PlotLine(NamedTuple):
    label: str
    points: list[PlotPoint]


@dataclass(frozen=True)
class Scale:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    def share(self, value: float) -> float:
        """How far along the axis the value lies."""
        low, high, at = map(log10 if self.is_log else float, (self.low, self.high, value))
        return (at - low) / (high - low)


@dataclass(frozen=True)
class LinePlot:
    key: str
    """The same for the plots that are the pages of one file."""
    title: str
    x: Scale
    y: Scale
    lines: Sequence[PlotLine]
    caption: str
    """It says what the band is."""
    marks_every_point: bool = False
    rules: tuple[float, ...] = ()
    """The places of upright lines."""

    @property
    def subject(self) -> str:
        return f"{self.y.title} by {self.x.title}"


def key_of(quantity: Quantity, axis: str) -> str:
    return f"{slug(quantity.key)}-by-{slug(axis)}"


def in_panels(
    entries: Iterable[tuple[Mapping[str, str], Drawn]], preferred: Sequence[str] = ()
) -> Iterator[tuple[str, Sequence[tuple[str, Drawn]]]]:
    """Sorts what is to be lines, by its labels, into titled plots of a few lines each.

    A plot's lines differ on one axis: a preferred one, or else the defence, the attack or any.
    """
    listed = list(entries)
    axes = list(listed[0][0]) if listed else []
    varying = [axis for axis in axes if len({labels[axis] for labels, _ in listed}) > 1]
    heads = (*preferred, "defense", "attack")
    ranked = (a for head in heads for a in varying or axes if f"{a}.".startswith(f"{head}."))
    across = next(ranked, (varying or axes or [""])[0])
    panels = defaultdict(list)
    for labels, entry in listed:
        title = ", ".join(f"{axis}={labels[axis]}" for axis in axes if axis != across)
        is_named = across.removesuffix(".name") in ("attack", "defense")
        panels[title].append((f"{across}=" * (not is_named) + labels[across], entry))
    for title, lines in panels.items():
        yield from ((title, block) for block in blocks(lines, len(STROKES)))


def x_scale(
    title: str, values: Iterable[float], may_be_log: bool, at_values: bool = False
) -> Scale:
    """It is logarithmic if it may be, and the values span a wide range."""
    xs = sorted(set(values)) or [0]
    if may_be_log and 0 < LOG_FROM * xs[0] <= xs[-1]:
        room = (xs[-1] / xs[0]) ** PADDING
        scale = Scale(title, xs[0] / room, xs[-1] * room, {}, is_log=True)
        return _with_ticks(scale, xs if at_values else LogLocator().tick_values(xs[0], xs[-1]))
    scale = _padded(title, xs[0] if at_values else 0, xs[-1])
    locator = MaxNLocator(6, steps=[1, 2, 5], integer=all(x == int(x) for x in xs))
    return _with_ticks(scale, xs if at_values else locator.tick_values(scale.low, scale.high))


def y_scale(quantity: Quantity, lines: Iterable[PlotLine]) -> Scale:
    """It holds the bands too. A ruined error runs off its top, or it would flatten the rest."""
    drawn = [points for line in lines if (points := [p for p in line.points if isfinite(p.mean)])]
    values = [value for points in drawn for p in points for value in p[1:] if isfinite(value)]
    peaks = (max(point.mean for point in points) for points in drawn)
    is_error = quantity.better < 0 and not quantity.is_share
    top = HEADROOM * min((peak for peak in peaks if peak > 0), default=inf) if is_error else inf
    low, high = min(values, default=0), min(max(values, default=1), top)
    is_positive = all(point.mean >= 0 for points in drawn for point in points)
    scale = _padded(quantity.title, max(low, 0) if is_positive else low, high)
    return _with_ticks(scale, MaxNLocator(7, steps=[1, 2, 5]).tick_values(scale.low, scale.high))


def _padded(title: str, low: float, high: float) -> Scale:
    room = PADDING * ((high - low) or abs(high) or 1)
    return Scale(title, low - room, high + room, {})


def _with_ticks(scale: Scale, candidates: Iterable[float]) -> Scale:
    last = -inf
    for value in map(float, candidates):
        if scale.low <= value <= scale.high and scale.share(value) - last >= CLOSEST_TICKS:
            scale.ticks[value], last = f"{value:z,.6g}", scale.share(value)
    return scale
