"""Writes `table.csv` and `compare.csv`, which hold the tables' numbers for programs."""

from collections.abc import Iterable

from flray import escaping
from flray.report import readings
from flray.report.comparison import Comparison
from flray.report.estimates import OF_A_SHARE, RUNS_SCORE
from flray.report.layout import Facet
from flray.report.quantities import OPTIONAL_SECTIONS, quantities
from flray.report.readings import Measure

IN_CSV = (
    "Mean over seeds, with shares as fractions. _ci95 is the half width of its 95% confidence "
    f"interval. {RUNS_SCORE}"
)


def as_csv(facets: list[Facet]) -> str:
    """A line for each tile, in the stored units and unrounded."""
    groups = [group for facet in facets for group in facet.groups]
    known = quantities(facets)
    always = [(q.key, q.measure) for q in known if q.section not in OPTIONAL_SECTIONS]
    optional = [(q.key, q.measure) for q in known if q.section in OPTIONAL_SECTIONS]
    measured = [(key, measure) for key, measure in optional if any(map(measure, groups))]
    # One task's headline score may be a further score of another, and they share a column.
    measures: dict[str, list[Measure]] = {}
    more = (("detection_recall", readings.attackers_rejected), ("clean_rate", readings.clean_rate))
    for key, measure in (*always, *more, *measured):
        measures.setdefault(key, []).append(measure)
    axes = list(groups[0].labels)
    numbers = [key + part for key in measures for part in ("", "_ci95", "_seeds", "_low", "_high")]
    limits = {q.key: q.limits for q in known}
    lines = []
    for group in groups:
        loss = readings.harm(group)
        notes = dict.fromkeys(readings.headline(group).notes + (loss.notes if loss else ()))
        if lasted := readings.lifespan(group):
            notes |= dict.fromkeys(lasted.notes)
        line: list[object] = [*map(group.labels.get, axes), len(group.runs), "; ".join(notes)]
        for key, alike in measures.items():
            found = next((each.estimate for measure in alike if (each := measure(group))), None)
            line += [found.mean, found.margin, found.seeds] if found else [None] * 3
            line += (found and found.interval(limits.get(key, OF_A_SHARE))) or [None] * 2
        lines.append([*line, IN_CSV])
    return escaping.as_csv([*axes, "planned_seeds", "notes", *numbers, "statistic"], lines)


def comparisons_as_csv(comparisons: Iterable[Comparison]) -> str:
    """`difference` is the line's defence less the reference, in the stored unit."""
    lines, axes = [], []
    for comparison in comparisons:
        for each in comparison.contrasts:
            axes = list(each.group.labels)
            numbers: list[float | None] = [None, None, 0, None, None]
            if test := each.test:
                found = test.difference
                numbers = [found.mean, found.margin, found.seeds, test.p, test.adjusted_p]
            named = [*each.group.labels.values(), comparison.reference, comparison.quantity.key]
            ends = test and test.difference.interval(comparison.quantity.limits_of_a_difference)
            notes = "; ".join(each.notes)
            lines.append([*named, *numbers, each.verdict, notes, *(ends or [None] * 2), IN_CSV])
    tests = ["difference", "difference_ci95", "seeds", "p", "p_holm", "verdict", "notes"]
    tests += ["difference_low", "difference_high", "statistic"]
    return escaping.as_csv([*axes, "reference", "metric", *tests], lines)
