"""Plots the scores as a run goes on: against rounds, simulated time, or the bytes uploaded."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from statistics import fmean

from flray.report.layout import Facet, Group, blocks
from flray.report.lifespan import window
from flray.report.line_plots import (
    STROKES,
    LinePlot,
    PlotLine,
    PlotPoint,
    in_panels,
    key_of,
    x_scale,
    y_scale,
)
from flray.report.quantities import SUCCESS, Quantity, headline_quantities
from flray.report.records import CellRecord
from flray.report.series import CLOCK, UPLOAD
from flray.tasks.scores import LARGEST

BAND = "Mean over seeds. Band: from the lowest seed to the highest."

Spent = Callable[[CellRecord], Mapping[int, float]]
"""How much a run has spent by the end of each round."""


def _rounds(run: CellRecord) -> Mapping[int, float]:
    return {round: round for curve in run.curves.values() for round in curve}


def _seconds(run: CellRecord) -> Mapping[int, float]:
    return run.curves.get(CLOCK, {})


def _megabytes(run: CellRecord) -> Mapping[int, float]:
    sent = dict(sorted(run.curves.get(UPLOAD, {}).items()))
    return dict(zip(sent, accumulate(each / 1e6 for each in sent.values()), strict=True))


COSTS: tuple[tuple[str, str, Spent, tuple[str, ...]], ...] = (
    (CLOCK, "simulated seconds", _seconds, ("protocol", "clients.speed")),
    ("bytes", "megabytes uploaded", _megabytes, ("compression", "algorithm", "encryption")),
)
"""Its name in files, its title, how it is read, and the axes that are most likely to change it."""


def by_round(title: str, quantity: Quantity, groups: dict[str, Group]) -> Iterator[LinePlot]:
    """Upright lines show when the attack starts and stops."""
    lines = [_line(label, group, quantity, _rounds) for label, group in groups.items()]
    x = x_scale("round", (point.x for line in lines for point in line.points), may_be_log=False)
    y, windows = y_scale(quantity, lines), {window(group.runs[0]) for group in groups.values()}
    edges = tuple(filter(None, windows.pop() or ())) if len(windows) == 1 else ()
    for block in blocks(lines, len(STROKES)):
        yield LinePlot(key_of(quantity, "round"), title, x, y, block, BAND, rules=edges)


def by_cost(facets: list[Facet]) -> list[LinePlot]:
    groups = [group for facet in facets for group in facet.groups]
    caption, plots = f"{BAND} A point lies at its round's mean cost.", []
    for name, axis, spent, preferred in COSTS:
        known = [group for group in groups if group.finished and all(map(spent, group.finished))]
        for quantity in (*headline_quantities(facets), SUCCESS):
            measured = ((group.axes, group) for group in known if quantity.measure(group))
            panels = [
                (title, [_line(label, group, quantity, spent) for label, group in entries])
                for title, entries in in_panels(measured, preferred)
            ]
            every = [line for _, lines in panels for line in lines]
            xs = (point.x for line in every for point in line.points)
            x, y = x_scale(axis, xs, may_be_log=spent is _megabytes), y_scale(quantity, every)
            key = key_of(quantity, name)
            plots += [LinePlot(key, title, x, y, lines, caption) for title, lines in panels]
    return plots


def _line(label: str, group: Group, quantity: Quantity, spent: Spent) -> PlotLine:
    """It has the rounds in which every finished seed has a finite score."""
    seeds = [(spent(run), run.curves.get(quantity.key, {})) for run in group.finished]
    finite = ({r for r in curve if r in xs and abs(curve[r]) < LARGEST} for xs, curve in seeds)
    points = []
    for round in sorted(set.intersection(*finite)):
        values = [quantity.factor * curve[round] for _, curve in seeds]
        x = fmean(xs[round] for xs, _ in seeds)
        points.append(PlotPoint(x, fmean(values), min(values), max(values)))
    return PlotLine(label, points)
