"""Draws figures for a paper as PDFs, one column wide and legible in grey."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from math import isfinite
from typing import Any, NamedTuple

import matplotlib
from matplotlib.backends.backend_pdf import FigureCanvasPdf, PdfPages
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from flray.escaping import one_line
from flray.report.comparison import Comparison, Contrast
from flray.report.font import families
from flray.report.layout import blocks
from flray.report.line_plots import STROKES, LinePlot
from flray.report.maps import CLEAN_MODEL, HeatMap, Tile, footnotes

WIDTH = 3.25  # inches: the narrowest of the usual two-column styles
POINTS = 72  # an inch
LINE = 0.12  # of text, in inches
MOST_COLUMNS, MOST_ROWS, MOST_CONTRASTS = 5, 12, 20
LETTERS_ACROSS, LETTERS_OF_A_ROW, LETTERS_OVER_TILES = 48, 16, 36
STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "figure.labelsize": 7,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


class Pdf(NamedTuple):
    content: bytes
    pages: int


def heat_map_pdf(heat_map: HeatMap) -> Pdf:
    columns = blocks(range(len(heat_map.facet.columns)), MOST_COLUMNS)
    return _pdf(
        _tiles(heat_map, *each) for each in product(columns, blocks(heat_map.rows, MOST_ROWS))
    )


def plots_pdf(plots: Iterable[LinePlot]) -> Pdf:
    return _pdf(map(_line_plot, plots))


def comparison_pdf(comparison: Comparison) -> Pdf:
    tested = [
        contrast
        for contrast in comparison.contrasts
        if contrast.test and isfinite(contrast.test.difference.mean)
    ]
    return _pdf(_forest(comparison, each) for each in blocks(tested, MOST_CONTRASTS))


def _pdf(figures: Iterable[Figure]) -> Pdf:
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE | {"font.family": families()}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        with PdfPages(buffer, metadata={"CreationDate": None}) as pdf:
            for figure in figures:
                # With an engine of its own, a figure would be drawn twice.
                ConstrainedLayoutEngine().execute(figure)
                pdf.savefig(figure)
            pages = pdf.get_pagecount()
    return Pdf(buffer.getvalue(), pages)


def _figure(title: str, height: float) -> tuple[Figure, Any]:
    title = _wrapped(title, LETTERS_ACROSS)
    figure = Figure((WIDTH, height + LINE * (1 + _lines(title))), dpi=POINTS)
    figure.set_layout_engine("none")
    FigureCanvasPdf(figure)
    figure.suptitle(title)
    return figure, figure.add_subplot()


def _tiles(
    heat_map: HeatMap, columns: Sequence[int], rows: Sequence[tuple[str, list[Tile]]]
) -> Figure:
    tiles = [[row[column] for column in columns] for _, row in rows]
    marks, legend = footnotes(note for row in tiles for tile in row for note in tile.notes)
    footer = _wrapped(legend, 58, 12)
    names = [heat_map.facet.columns[column] for column in columns]
    heads = [_wrapped(name, LETTERS_OVER_TILES // len(columns), 6) for name in names]
    sides = [_wrapped(name, LETTERS_OF_A_ROW) for name, _ in rows]
    for place, ((above, _), (name, _)) in enumerate(pairwise(rows), 1):
        if name == above + CLEAN_MODEL:
            sides[place] = "(clean model)"
    row_height = LINE * max(2.6, *(_lines(side) + 0.3 for side in sides))
    above_and_below = LINE * (1 + max(map(_lines, heads)) + _lines(footer))
    figure, axes = _figure(heat_map.title, row_height * len(rows) + above_and_below)
    colours = [[to_rgb(tile.colour) for tile in row] for row in tiles]
    axes.pcolormesh(colours, edgecolors="white", linewidth=1)
    for y, row in enumerate(tiles):
        for x, tile in enumerate(row):
            mark = ",".join(marks[note] for note in tile.notes)
            text = "\n".join(filter(None, (tile.value, tile.margin)))
            style = {"color": tile.ink, "in_layout": False}
            axes.text(
                x + 0.5, y + 0.53, text or "–" * bool(mark), ha="center", va="center", **style
            )
            if mark:
                axes.text(x + 0.96, y + 0.06, mark, ha="right", va="top", fontsize=6, **style)
    axes.set_xticks([x + 0.5 for x in range(len(columns))], heads)
    axes.set_yticks([y + 0.5 for y in range(len(rows))], sides)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set(frame_on=False, ylim=(len(rows), 0))
    if footer:
        figure.supxlabel(footer)
    return figure


def _line_plot(plot: LinePlot) -> Figure:
    labels = [_wrapped(line.label, 22) for line in plot.lines]
    legend = LINE * (0.5 + max(map(_lines, labels))) * ((len(labels) + 1) // 2)
    footer = _wrapped(plot.caption, 66, 12)
    figure, axes = _figure(plot.title, 1.9 + legend + LINE * _lines(footer))
    for place, (line, label) in enumerate(zip(plot.lines, labels, strict=True)):
        colour, dashes, marker = STROKES[place]
        xs, means, lows, highs = zip(*line.points, strict=True) if line.points else [()] * 4
        every = 1 if plot.marks_every_point else max(len(xs) // 6, 1)
        axes.plot(
            *(xs, means),
            label=f" {label}",  # matplotlib hides a label that starts with an underscore
            markevery=(place * every // len(labels), every),
            **{"color": colour, "linestyle": (0, dashes) if dashes else "-", "linewidth": 1},
            **{"marker": marker, "markersize": 3.5, "markerfacecolor": "white"},
        )
        axes.fill_between(xs, lows, highs, color=colour, alpha=0.12, linewidth=0)
    for edge in plot.rules:
        axes.axvline(edge, color="black", linewidth=0.5)
    x, y = plot.x, plot.y
    axes.set_xscale("log" if x.is_log else "linear")
    axes.minorticks_off()
    axes.set_xticks(list(x.ticks), list(x.ticks.values()))
    axes.set_yticks(list(y.ticks), list(y.ticks.values()))
    axes.set(xlabel=_wrapped(x.title, 50), xlim=(x.low, x.high))
    axes.set(ylabel=_wrapped(y.title, 30), ylim=(y.low, y.high))
    axes.grid(color="#e4e4e4", linewidth=0.5)
    figure.legend(
        loc="outside lower center",
        **{"title": footer, "title_fontsize": 6, "ncols": 2, "frameon": False, "handlelength": 3.5},
    )
    return figure


def _forest(comparison: Comparison, contrasts: Sequence[Contrast]) -> Figure:
    labels = [_wrapped(f"{each.row}: {each.column}", 22) for each in contrasts]
    row_height = LINE * (0.5 + max(map(_lines, labels)))
    figure, axes = _figure(comparison.title, row_height * len(contrasts) + 5 * LINE)
    factor, digits = comparison.quantity.factor, comparison.quantity.digits
    limits = comparison.quantity.limits_of_a_difference
    for y, test in enumerate(filter(None, (contrast.test for contrast in contrasts))):
        found, face = test.difference, "black" if test.is_significant else "white"
        mean, ends = factor * found.mean, found.interval(limits)
        bars = ends and [[abs(factor * end - mean)] for end in ends]
        style = {"color": "black", "markerfacecolor": face, "markersize": 4, "linewidth": 0.8}
        axes.errorbar(mean, y, xerr=bars, marker="o", capsize=2, **style)
        number = f"{mean:+{digits}} {found.margins(limits, factor, digits)}".strip()
        axes.annotate(number, (1.03, y), xycoords=("axes fraction", "data"), va="center")
    axes.axvline(0, color="#777777", linewidth=0.5, zorder=0)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    figure.supxlabel("Bars: 95% intervals. Filled: p < 0.05 after Holm's correction.")
    return figure


def _wrapped(text: str, width: int, most_lines: int = 4) -> str:
    """Wrap the text at spaces, underscores and brackets where possible."""
    lines = [""]
    for part in re.findall(r"\(?[^\s_(]*[\s_]*", one_line(text)):
        if lines[-1] and len((lines[-1] + part).rstrip()) > width:
            lines.append("")
        lines[-1] += part
    lines = [piece for line in lines for piece in textwrap.wrap(line, width + 1)]
    if len(lines) > most_lines:  # the end is what tells two names apart
        lines[most_lines - 2 :] = ["…", lines[-1]]
    return "\n".join(lines)


def _lines(text: str) -> int:
    return len(text.splitlines())
