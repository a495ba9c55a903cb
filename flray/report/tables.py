"""The one form of the report's tables, and how it is written as Markdown and LaTeX."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isnan
from typing import NamedTuple

from flray import escaping
from flray.report.comparison import Comparison, Contrast
from flray.report.estimates import METHOD, RUNS_SCORE, SEEDS_FOR_AN_INTERVAL, rounded
from flray.report.latex_floats import Float, floats
from flray.report.latex_text import latex
from flray.report.maps import CLEAN_MODEL, HeatMap, Tile, footnotes
from flray.report.quantities import Quantity
from flray.wording import counted

SMALLEST_P = 0.0001
ROWS_ON_A_PAGE = 25  # LaTeX cuts off a float that is higher than the page
LETTERS_OF_A_NUMBER, EMS_A_LETTER = 8, 0.6

TableRow = Sequence[Tile | str]


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: Sequence[TableRow]
    key: str = ""
    """Identifies it among the report's tables."""
    method: str = METHOD
    name_column: int = 0
    """The column that says what a row is about."""


def of_heat_map(shown: HeatMap) -> Table:
    facet = shown.facet
    head = [f"{facet.row_axis} / {facet.column_axis}", *facet.columns]
    rows: list[TableRow] = [
        [name, *(row if name.endswith(CLEAN_MODEL) else _with_best(row))]
        for name, row in shown.rows
    ]
    return Table(shown.title, head, rows, facet.keyed(shown.quantity.key))


def of_comparison(shown: Comparison) -> Table:
    facet = shown.facet
    head = [facet.row_axis, facet.column_axis, "difference", "seeds", "p", "p (Holm)", "verdict"]
    rows: list[TableRow] = [[e.row, *_contrast(e, shown.quantity)] for e in shown.contrasts]
    method = (
        "Mean of the differences by seed ± 95% confidence interval, and a two-sided t-test, from "
        f"{SEEDS_FOR_AN_INTERVAL} seeds up. Holm's correction is for "
        f"{counted(shown.family, 'test')}. {RUNS_SCORE}"
    )
    return Table(shown.title, head, rows, facet.keyed(f"compare-{shown.quantity.key}"), method)


def with_best_of_each_column(rows: Sequence[TableRow]) -> list[TableRow]:
    return list(zip(*map(_with_best, zip(*rows, strict=True)), strict=True))


def _with_best(tiles: TableRow) -> TableRow:
    """Mark the best tiles, by their rounded numbers, so that two which read the same tie."""
    rated = [t for t in tiles if isinstance(t, Tile) and t.value and t.better]
    merits = {tile: tile.better * float(tile.value.replace(",", "")) for tile in rated}
    best = {tile for tile, merit in merits.items() if merit == max(merits.values())}
    best = best if len(rated) > 1 else set()
    return [replace(t, is_best=True) if isinstance(t, Tile) and t in best else t for t in tiles]


def _contrast(contrast: Contrast, quantity: Quantity) -> TableRow:
    test = contrast.test
    if not test or isnan(test.difference.mean):
        seeds = str(test.difference.seeds if test else 0)
        return [contrast.column, Tile(notes=contrast.notes), seeds, "", "", contrast.verdict]
    found, factor, digits = test.difference, quantity.factor, quantity.digits
    margin = found.margins(quantity.limits_of_a_difference, factor, digits)
    p_values = (_p_value(p) for p in (test.p, test.adjusted_p))
    value = rounded(factor * found.mean, digits)
    difference = Tile("+" * (value[0] != "-") + value, margin, contrast.notes)
    return [contrast.column, difference, str(found.seeds), *p_values, contrast.verdict]


def _p_value(p: float | None) -> str:
    return "" if p is None else f"< {SMALLEST_P:.4f}" if p < SMALLEST_P else f"{p:.4f}"


def as_markdown(name: str, tables: list[Table], opening: Sequence[str] = ()) -> str:
    parts = [f"# {escaping.markdown(name)}", *map(escaping.markdown, opening)]
    for table in tables:
        parts += [f"## {escaping.markdown(table.title)}", in_markdown(table)]
    return "\n\n".join(parts) + "\n"


def in_markdown(table: Table) -> str:
    head, *rows = texts(table, escaping.markdown)
    rule = ["---:" if has_numbers else "---" for has_numbers in _has_numbers(table)]
    lines = [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
    return "\n".join([*lines, "", table.method])


def as_latex(name: str, tables: list[Table]) -> str:
    needs = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
    parts = (part for table in tables for part in _parts(table))
    return "\n".join([needs, *floats("table", name, map(_float, parts)), ""])


def _parts(table: Table) -> Iterator[Table]:
    starts = range(0, len(table.rows), ROWS_ON_A_PAGE)
    for part, start in enumerate(starts, 1):
        yield table._replace(
            title=table.title + f" ({part} of {len(starts)})" * (len(starts) > 1),
            rows=table.rows[start : start + ROWS_ON_A_PAGE],
            key=table.key + f"-part-{part}" * (part > 1),
        )


def _float(table: Table) -> Float:
    """Notes become footnotes and headings wrap, or a wide table would shrink to nothing."""
    tiles = [each for row in table.rows for each in row if isinstance(each, Tile) and each.value]
    marks, legend = footnotes(note for tile in tiles for note in tile.notes)

    def typeset(tile: Tile) -> str:
        own = ",".join(marks[note] for note in tile.notes)
        return _in_math(tile) + rf"\textsuperscript{{{own}}}" * bool(own)

    sides = ["r" if has_numbers else "l" for has_numbers in _has_numbers(table)]
    cells = [list(map(_heading, table.head, sides)), *texts(table, latex, typeset)[1:]]
    head, *rows = (" & ".join(row) + r" \\" for row in cells)
    # It shrinks a table that is too wide, and leaves any other as it is.
    body = [r"\setlength{\tabcolsep}{4pt}"]
    body += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    body += [rf"\begin{{tabular}}{{{''.join(sides)}}}", r"\toprule", head, r"\midrule"]
    body += [*rows, r"\bottomrule", r"\end{tabular}%", "}"]
    bold = " The best is bold." * any(tile.is_best for tile in tiles)
    caption = f"{table.title}. {table.method}{bold}" + f" Notes: {legend}." * bool(legend)
    return Float(table.key, caption, body)


def _heading(text: str, side: str) -> str:
    letters = max(LETTERS_OF_A_NUMBER * (side == "r"), *map(len, text.split(" ")))
    if len(text) <= letters or "/" in text:
        return latex(text)
    ragged = "left" if side == "r" else "right"
    return rf"\parbox[b]{{{EMS_A_LETTER * letters:.1f}em}}{{\ragged{ragged} {latex(text)}}}"


def _has_numbers(table: Table) -> list[bool]:
    columns = range(len(table.head))
    return [any(isinstance(row[column], Tile) for row in table.rows) for column in columns]


def _number(tile: Tile) -> str:
    return f"{tile.value} {tile.margin}".strip()


def _in_math(tile: Tile) -> str:
    number = "$" + _number(tile).replace("±", r"\pm").replace(",", "{,}") + "$"
    number = re.sub(r" (\+[\d.]+)/(-[\d.]+)", r"^{\1}_{\2}", number)
    number = number.replace("inf", r"\infty")
    return rf"\textbf{{\boldmath{number}}}" if tile.is_best else number


def texts(
    table: Table, escape: Callable[[str], str], typeset: Callable[[Tile], str] | None = None
) -> list[list[str]]:
    """The table as rows of text, the head first. `typeset` writes a number with its notes."""

    def text(tile: Tile | str) -> str:
        if isinstance(tile, str):
            return escape(tile)
        notes = escape(", ".join(tile.notes))
        if not tile.value:
            return notes
        return typeset(tile) if typeset else _number(tile) + f" ({notes})" * bool(notes)

    return [list(map(text, row)) for row in (table.head, *table.rows)]
