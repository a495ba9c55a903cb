"""Renders the report's HTML page, which loads nothing and runs no script."""

import re
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

import flray
from flray.report import curves, svg
from flray.report.answer import answer, gaps
from flray.report.comparison import Comparison
from flray.report.conditions import conditions, knowledge
from flray.report.estimates import METHOD
from flray.report.layout import Facet, Group, blocks
from flray.report.line_plots import LinePlot
from flray.report.maps import CLEAN_MODEL, HeatMap
from flray.report.pairing_tables import OF_DETECTION
from flray.report.quantities import quantities
from flray.report.ranking import ENCRYPTABLE
from flray.report.readings import headline, troubles_of
from flray.report.records import MOST_GRAPHS, CellRecord, History
from flray.report.standings import Order
from flray.report.tables import Table, of_comparison
from flray.report.tuned import tuned_table

# In pixels, as page.css.j2 prints them on A4 upright.
PAPER, LETTER, NARROWEST_COLUMN, WIDEST_LABEL, AROUND_A_LABEL = 690, 6, 62, 140, 10
CHARTS_IN_A_ROW = 7


def as_html(
    history: History,
    orders: list[Order],
    maps: list[HeatMap],
    rankings: Mapping[Facet, Table | None],
    comparisons: Sequence[Comparison],
    plots: Mapping[str, list[LinePlot]],
) -> str:
    jinja = Environment(
        loader=PackageLoader("flray.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals |= {"svg": svg, "on_paper": _on_paper}
    facets = [order.facet for order in orders]
    groups = [group for facet in facets for group in facet.groups]
    sections = {quantity.section for quantity in quantities(facets)}
    shown = [each for each in maps if each.is_worth_showing]
    return jinja.get_template("page.html.j2").render(
        history=history,
        version=flray.__version__,
        started=datetime.fromtimestamp(history.started, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        statuses=Counter(run.status.replace("_", " ") for run in history.runs),
        answer=answer(orders),
        answers={order.facet: answer([order]) for order in orders if len(orders) > 1},
        gaps=gaps(history),
        conditions=conditions(history),
        knowledge=knowledge(history),
        texts={"method": METHOD, "detection": OF_DETECTION, "encryptable": ENCRYPTABLE},
        facets=facets,
        scores=list(dict.fromkeys(facet.headline for facet in facets)),
        maps={name: [each for each in shown if each.quantity.section == name] for name in sections},
        rankings=rankings,
        notes_on_ranks=dict.fromkeys(
            sentence
            for table in filter(None, rankings.values())
            for sentence in re.split(r"(?<=\.) ", table.method)
        ),
        comparisons=list(map(of_comparison, comparisons)),
        plots=plots,
        charts=curves.charts(facets),
        charts_in_a_row=CHARTS_IN_A_ROW,
        size=curves.SIZE,
        last_round=curves.last_round,
        score_range=curves.score_range,
        headline=headline,
        troubles=_troubles(history),
        tuned=tuned_table(facets),
        findings=_findings(groups),
        most_graphs=MOST_GRAPHS,
        graphs=[(_label(run), b64encode(png).decode()) for run, png in history.graphs],
    )


def _on_paper(facet: Facet, most: int = 0) -> list[Sequence[int]]:
    """The places of the columns, in blocks that each fit the width of the paper."""
    widths = [max(_width(column), NARROWEST_COLUMN) for column in facet.columns]
    room = PAPER - max(_width(name + CLEAN_MODEL) for name in (*facet.rows, facet.row_axis))
    splits = (blocks(range(len(widths)), size) for size in range(most or len(widths), 0, -1))
    return next(s for s in splits if all(sum(widths[n] for n in block) <= room for block in s))


def _width(label: str) -> int:
    """A label is wrapped at spaces and brackets, and within a word only if that is very long."""
    return min(LETTER * max(map(len, re.split(r"[ (]", label))), WIDEST_LABEL) + AROUND_A_LABEL


def _findings(groups: list[Group]) -> list[tuple[str, list[CellRecord]]]:
    """Each pairing in which an attack searched, with its seeds that say what worked."""
    found = ((group, [run for run in group.runs if run.finding]) for group in groups)
    return [(", ".join(group.labels.values()), runs) for group, runs in found if runs]


def _troubles(history: History) -> dict[tuple[str, str], list[str]]:
    """The labels of the flagged and failed cells, by their flag or status and its reason."""
    found = defaultdict(list)
    for run in history.runs:
        for word in troubles_of(run):
            found[word, run.reason].append(_label(run))
    return found


def _label(run: CellRecord) -> str:
    label = " ".join(f"{axis}={value}" for axis, value in run.labels.items())
    return label or f"{run.shown('attack')} vs {run.shown('defense')}"
