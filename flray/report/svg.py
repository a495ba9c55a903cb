"""Turns a line plot into places on the page's SVG. matplotlib would take too long over many."""

from collections.abc import Iterator
from itertools import groupby
from math import isfinite
from typing import NamedTuple

from flray.report.curves import thinned
from flray.report.line_plots import STROKES, LinePlot, PlotPoint

WIDTH, HEIGHT = 280, 170  # of the area inside the axes
FARTHEST = 100  # heights outside of it: browsers draw nothing at huge coordinates


class DrawnLine(NamedTuple):
    label: str
    colour: str
    dashes: str
    path: str
    band: str
    dots: list[tuple[str, str]]


def across(plot: LinePlot, x: float) -> str:
    return f"{WIDTH * plot.x.share(x):.1f}"


def down(plot: LinePlot, y: float) -> str:
    return f"{HEIGHT * (1 - max(-FARTHEST, min(plot.y.share(y), FARTHEST))):.1f}"


def lines(plot: LinePlot) -> Iterator[DrawnLine]:
    def joined(points: list[PlotPoint], field: str) -> str:
        return " ".join(f"{across(plot, p.x)},{down(plot, getattr(p, field))}" for p in points)

    for line, (colour, dashes, _) in zip(plot.lines, STROKES, strict=False):
        parts, bands = _stretches(line.points, "mean"), _stretches(line.points, "low")
        dotted = (p for part in parts for p in part if plot.marks_every_point or len(part) == 1)
        yield DrawnLine(
            line.label,
            colour,
            " ".join(f"{1.5 * length:g}" for length in dashes) or "none",
            " ".join(f"M{joined(part, 'mean')}" for part in parts),
            " ".join(f"M{joined(part, 'low')} {joined(part[::-1], 'high')}Z" for part in bands),
            [(across(plot, point.x), down(plot, point.mean)) for point in dotted],
        )


def _stretches(points: list[PlotPoint], field: str) -> list[list[PlotPoint]]:
    """The runs of points at which this field is finite, each of them thinned."""
    grouped = groupby(points, lambda point: isfinite(getattr(point, field)))
    parts = [list(part) for is_finite, part in grouped if is_finite]
    return [[p[n] for n, _ in thinned([*enumerate(each.mean for each in p)])] for p in parts]
