"""Learning curves as SVG points: a small chart for each tile, so that any grid stays legible."""

from dataclasses import dataclass
from math import ceil, isfinite

from flray.report.layout import Facet, Group
from flray.report.records import CellRecord

SIZE = 400  # of the square that a chart is drawn in, before the page stretches it
MOST_BUCKETS = 50


@dataclass(frozen=True)
class Polyline:
    points: str
    is_finished: bool


@dataclass(frozen=True)
class Chart:
    id: int
    baseline: int | None
    """The id of the chart that is drawn in grey behind this one."""
    accuracy: list[Polyline]
    success: list[Polyline]


def last_round(facet: Facet) -> int:
    return max(group.runs[0].rounds for group in facet.groups)


def charts(facets: list[Facet]) -> dict[Group, Chart]:
    spans = {
        group: end for facet in facets for end in [last_round(facet)] for group in facet.groups
    }
    ids = {group: number for number, group in enumerate(spans)}
    return {
        group: Chart(
            ids[group],
            ids[group.baseline] if group.baseline else None,
            _lines(group.runs, "accuracy", rounds),
            _lines(group.runs, "success_rate", rounds),
        )
        for group, rounds in spans.items()
    }


def _lines(runs: list[CellRecord], metric: str, rounds: int) -> list[Polyline]:
    lines = []
    for run in runs:
        points = thinned([p for p in run.curves.get(metric, {}).items() if isfinite(p[1])])
        if len(points) == 1:
            points *= 2  # a line of no length shows as a dot
        if points:
            text = " ".join(f"{SIZE * x / rounds:.0f},{SIZE * (1 - y):.0f}" for x, y in points)
            lines.append(Polyline(text, run.status == "finished"))
    return lines


def thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """The ends, and each stretch's lowest and highest point: a stride would hide a collapse."""
    step = ceil(len(points) / MOST_BUCKETS) or 1
    kept = {*points[:1], *points[-1:]}
    for start in range(0, len(points), step):
        stretch = sorted(points[start : start + step], key=lambda point: point[1])
        kept |= {stretch[0], stretch[-1]}
    return sorted(kept)
