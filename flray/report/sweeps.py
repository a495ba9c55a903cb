"""Plots the scores against each numeric axis of a grid, such as the share of attackers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import isfinite, nan

from flray.report.estimates import SEEDS_FOR_AN_INTERVAL
from flray.report.layout import Facet, Group
from flray.report.line_plots import (
    LinePlot,
    PlotLine,
    PlotPoint,
    in_panels,
    key_of,
    x_scale,
    y_scale,
)
from flray.report.quantities import SUCCESS, Quantity, headline_quantities
from flray.wording import listed

NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d{1,2})?"
PARAMETER = re.compile(rf"(?<=[( ])(\w+)=({NUMBER})(?=[,)])")
NO_AMOUNTS = ("seed", "revision", "code", "fingerprint", "target", "source")
BAND = f"Mean over seeds. Band: 95% confidence interval (from {SEEDS_FOR_AN_INTERVAL} seeds up)."

Labels = tuple[tuple[str, str], ...]
GroupsByValue = dict[float, Group]
"""The groups of one line, by their value on the axis."""


def sweeps(facets: list[Facet]) -> list[LinePlot]:
    found: dict[str, dict[Labels, GroupsByValue]] = defaultdict(lambda: defaultdict(dict))
    groups = (group for facet in facets for group in facet.groups)
    for group in sorted(groups, key=lambda group: not group.is_attacked):
        for axis, value, others in _numbers(group):
            found[axis][tuple(others.items())][value] = group
    return [
        plot
        for axis, series in found.items()
        for quantity in (*headline_quantities(facets), SUCCESS)
        for plot in _plots(axis, quantity, series)
    ]


def _numbers(group: Group) -> Iterator[tuple[str, float, dict[str, str]]]:
    """Each number in its labels, also one as in `dirichlet(alpha=1)`, with what is left of them."""
    labels = group.axes
    for axis, label in labels.items():
        if re.fullmatch(NUMBER, label) and axis.rpartition(".")[2] not in NO_AMOUNTS:
            yield axis, float(label), {a: text for a, text in labels.items() if a != axis}
        for match in PARAMETER.finditer(label):
            rest = label[: match.start()] + label[match.end() :].removeprefix(", ")
            rest = rest.replace(", )", ")").removesuffix("()")
            if match[1] not in NO_AMOUNTS:
                yield f"{axis}.{match[1]}", float(match[2]), labels | {axis: rest}


def _plots(axis: str, quantity: Quantity, found: dict[Labels, GroupsByValue]) -> Iterator[LinePlot]:
    measured = (
        (dict(labels), {x: series[x] for x in sorted(series) if quantity.measure(series[x])})
        for labels, series in found.items()
    )
    panels = [
        (title, [_line(label, series, quantity) for label, series in entries])
        for title, entries in in_panels(each for each in measured if len(each[1]) > 1)
    ]
    every = [line for _, lines in panels for line, _ in lines]
    x = x_scale(axis, (p.x for line in every for p in line.points), may_be_log=True, at_values=True)
    y = y_scale(quantity, every)
    for title, lines in panels:
        marked = [note for _, notes in lines for note in notes]
        above = (e.label for e, _ in lines if any(point.mean > y.high for point in e.points))
        marked += [f"{label} (runs off the top)" for label in above]
        caption = BAND + f" Marked: {listed(marked, 'and', most=4)}." * bool(marked)
        drawn = [line for line, _ in lines]
        if any(isfinite(point.mean) for line in drawn for point in line.points):
            yield LinePlot(
                key_of(quantity, axis), title, x, y, drawn, caption, marks_every_point=True
            )


def _line(label: str, series: GroupsByValue, quantity: Quantity) -> tuple[PlotLine, list[str]]:
    """The line, and a note for each point that is missing or needs care."""
    points, notes = [], []
    for x, group in series.items():
        reading = quantity.measure(group)
        assert reading
        found, marks = reading.estimate, reading.notes
        if found and isfinite(found.mean):
            values = (found.mean, *(found.interval(quantity.limits) or (nan, nan)))
            points.append(PlotPoint(x, *(quantity.factor * value for value in values)))
        else:
            points.append(PlotPoint(x, nan, nan, nan))
            marks += ("not finite",) * bool(found)
        notes += [f"{label} at {x:g} ({', '.join(marks)})"] * bool(marks)
    return PlotLine(label, points), notes
