"""The results as CSV, Markdown and LaTeX."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

from flray.report import escaping, readings
from flray.report.latex_text import latex
from flray.report.layout import Facet
from flray.report.maps import QUANTITIES, HeatMap, Tile
from flray.report.ranking import Ranking
from flray.report.readings import Measure

METHOD = "Mean over seeds, with a 95% interval from 3 seeds up."


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: Sequence[tuple[str, Sequence[Tile | str]]]


def table_of(shown: HeatMap | Ranking) -> Table:
    if isinstance(shown, Ranking):
        return Table(shown.title, [shown.corner, *shown.columns], shown.rows)
    facet = shown.facet
    corner = f"{facet.row_axis} / {facet.column_axis}"
    return Table(shown.title, [corner, *facet.columns], shown.rows)


def as_csv(facets: list[Facet]) -> str:
    """A line for each tile, in the stored units and unrounded."""
    measures: dict[str, Measure] = {quantity.key: quantity.measure for quantity in QUANTITIES}
    measures["clean_rate"] = readings.clean_rate
    groups = [group for facet in facets for group in facet.groups]
    axes = list(groups[0].labels)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    numbers = [key + part for key in measures for part in ("", "_ci95", "_seeds")]
    writer.writerow([*map(escaping.spreadsheet, axes), "planned_seeds", "notes", *numbers])
    for group in groups:
        line: list[object] = [escaping.spreadsheet(group.labels[axis]) for axis in axes]
        loss = readings.accuracy_loss(group)
        notes = dict.fromkeys(readings.accuracy(group).notes + (loss.notes if loss else ()))
        line += [len(group.runs), "; ".join(notes)]
        for measure in measures.values():
            found = reading.estimate if (reading := measure(group)) else None
            line += [found.mean, found.margin, found.seeds] if found else [None] * 3
        writer.writerow(line)
    return text.getvalue()


def as_markdown(name: str, tables: list[Table]) -> str:
    lines = [f"# {escaping.markdown(name)}", "", METHOD]
    for table in tables:
        head, *rows = _texts(table, escaping.markdown, str)
        lines += ["", f"## {escaping.markdown(table.title)}", ""]
        rule = ["---", *["---:"] * (len(head) - 1)]
        lines += [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
    return "\n".join([*lines, ""])


def as_latex(name: str, tables: list[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."]
    for table in tables:
        texts = _texts(table, latex, _in_math)
        head, *rows = (" & ".join(row) + r" \\" for row in texts)
        columns = len(table.head) - 1
        tabular = [rf"\begin{{tabular}}{{l{'r' * columns}}}", r"\toprule", head, r"\midrule"]
        tabular += [*rows, r"\bottomrule", r"\end{tabular}%"]
        caption = latex(f"{name}: {table.title}. {METHOD}")
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        # It shrinks a table that is too wide, and leaves any other as it is.
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [*tabular, "}", r"\end{table}"]
    return "\n".join([*lines, ""])


def _in_math(number: str) -> str:
    return "$" + number.replace("±", r"\pm").replace(",", "{,}") + "$"


def _texts(
    table: Table, escape: Callable[[str], str], typeset: Callable[[str], str]
) -> list[list[str]]:
    def text(tile: Tile | str) -> str:
        if isinstance(tile, str):
            return escape(tile)
        notes = escape(", ".join(tile.notes))
        if not tile.value:
            return notes
        number = typeset(f"{tile.value} {tile.margin}".strip())
        return f"{number} ({notes})" if notes else number

    rows = [[escape(label), *map(text, tiles)] for label, tiles in table.rows]
    return [list(map(escape, table.head)), *rows]
