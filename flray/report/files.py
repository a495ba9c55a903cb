"""Writes all the files of a report into one folder."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from flray import escaping
from flray.escaping import slug
from flray.report import csv_tables, latex_floats, tables
from flray.report.answer import answer, gaps
from flray.report.cell_table import cells_as_csv
from flray.report.comparison import Comparison
from flray.report.estimates import METHOD, STATISTIC
from flray.report.latex_floats import Included
from flray.report.layout import Facet, arrange
from flray.report.line_plots import LinePlot
from flray.report.maps import HeatMap, heat_maps
from flray.report.page import as_html
from flray.report.pairing_tables import backdoor_table, detection_table
from flray.report.pictures import as_png
from flray.report.progress import by_cost, by_round
from flray.report.quantities import (
    DEFENSE_TIME,
    MAIN_SECTIONS,
    OPTIONAL_SECTIONS,
    SUCCESS,
    headline_quantities,
    quantities,
)
from flray.report.ranking import ranking
from flray.report.records import History
from flray.report.standings import Order
from flray.report.sweeps import sweeps
from flray.report.tuned import tuned_table

PAGE = "report.html"
LONGEST_OVERVIEW = 4000
OF_TIME = f"Wall time of the server's step, from the updates to the next model: {STATISTIC}."


def folder_for(name: str, reports: Path) -> Path:
    """The report's folder, with a hash if another name with the same slug already has it."""
    plain = reports / (slug(name) or "flray")
    own = plain.with_name(f"{plain.name}-{hashlib.sha256(name.encode()).hexdigest()[:8]}")
    table, heading = plain / "table.md", tables.as_markdown(name, []).encode().splitlines()[:1]
    is_taken = table.is_file() and table.read_bytes().splitlines()[:1] != heading
    return own if is_taken or own.is_dir() else plain


def write_report(
    history: History,
    folder: Path,
    comparisons: Sequence[Comparison] = (),
    with_pdfs: bool = False,
) -> Path:
    """Write the report, and return the path of its HTML page."""
    facets = arrange(history)
    maps, orders = _maps(facets), list(map(Order, facets))
    rankings = {order.facet: ranking(order, maps) for order in orders}
    headlines = [each for each in maps if each.quantity.section in MAIN_SECTIONS]
    further = [each for each in maps if each.quantity.section in OPTIONAL_SECTIONS]
    times = [each for each in maps if each.quantity is DEFENSE_TIME and each.is_worth_showing]
    parts = [
        *rankings.values(),
        *map(tables.of_heat_map, headlines),
        *(backdoor_table(facet, maps) for facet in facets),
        *map(tables.of_comparison, comparisons),
        *map(tables.of_heat_map, further),
        *(detection_table(facet, maps) for facet in facets),
        *(tables.of_heat_map(each)._replace(method=OF_TIME) for each in times),
        tuned_table(facets),
    ]
    shown = [each for each in parts if each]
    plots = {"sweeps": sweeps(facets), "costs": by_cost(facets)}
    opening = [" ".join([*answer(orders), *gaps(history)])]
    texts = {
        PAGE: as_html(history, orders, maps, rankings, comparisons, plots),
        "table.csv": csv_tables.as_csv(facets),
        "runs.csv": cells_as_csv(history),
        "table.md": tables.as_markdown(history.name, shown, opening),
        "table.tex": tables.as_latex(history.name, shown),
    }
    if comparisons:
        texts["compare.csv"] = csv_tables.comparisons_as_csv(comparisons)
    folder.mkdir(parents=True, exist_ok=True)
    _remove_stale_files(folder, [quantity.key for quantity in quantities(facets)])
    for heat_map in headlines:
        (folder / f"{_stem('heatmap', heat_map)}.png").write_bytes(as_png(heat_map))
    if with_pdfs:
        included = list(_write_pdfs(folder, facets, maps, comparisons, chain(*plots.values())))
        texts["figures.tex"] = latex_floats.figures(history.name, included)
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8", newline="")
    return folder / PAGE


def overview(history: History) -> str:
    """The answer in Markdown, and the ranks as far as there is room, for MLflow's description."""
    facets = arrange(history)
    maps, orders = _maps(facets), list(map(Order, facets))
    said = " ".join([*answer(orders), *gaps(history)])
    text = escaping.markdown(f"{said} {METHOD}")[:LONGEST_OVERVIEW]
    for table in filter(None, (ranking(order, maps) for order in orders)):
        more = f"\n\n**{escaping.markdown(table.title)}**\n\n{tables.in_markdown(table)}"
        if len(text + more) > LONGEST_OVERVIEW:
            break
        text += more
    return text


def _maps(facets: list[Facet]) -> list[HeatMap]:
    return [each for quantity in quantities(facets) for each in heat_maps(quantity, facets)]


def _remove_stale_files(folder: Path, keys: list[str]) -> None:
    """An earlier report's figures would pass for this one's. Its table.csv names its scores."""
    if (table := folder / "table.csv").is_file():
        keys += table.read_text("utf-8", "replace").partition("\n")[0].split(",")
    known = "|".join(re.escape(slug(key)) for key in keys)
    figures = rf"(heatmap|curves|compare)-({known})(-\d+-.*)?\.(png|pdf)"
    stale = rf"{figures}|plot-({known})-by-.*\.pdf|compare\.csv|figures\.tex"
    for path in list(folder.iterdir()):
        if re.fullmatch(stale, path.name):
            path.unlink()


def _write_pdfs(
    folder: Path,
    facets: list[Facet],
    maps: list[HeatMap],
    comparisons: Sequence[Comparison],
    plots: Iterable[LinePlot],
) -> Iterator[Included]:
    from flray.report import paper_figures as figures

    def written(stem: str, title: str, pdf: figures.Pdf) -> Iterator[Included]:
        if pdf.pages:
            (folder / f"{stem}.pdf").write_bytes(pdf.content)
            yield Included(stem, title, pdf.pages)

    for heat_map in (each for each in maps if each.is_worth_showing):
        yield from written(
            _stem("heatmap", heat_map), heat_map.title, figures.heat_map_pdf(heat_map)
        )
    for each in comparisons:
        yield from written(_stem("compare", each), each.title, figures.comparison_pdf(each))
    rows = [(facet, name, row) for facet in facets for name, row in facet.rows.items()]
    for quantity in (*headline_quantities(facets), SUCCESS):
        for number, (facet, name, row) in enumerate(rows, 1):
            title = facet.titled(f"{facet.row_axis}={name}")
            drawn = {c: g for c, g in row.items() if g.finished and quantity.measure(g)}
            yield from written(
                f"curves-{slug(quantity.key)}-{number}-{slug(f'{name} {facet.title}')}",
                f"{quantity.title} by round, {title}",
                figures.plots_pdf(by_round(title, quantity, drawn)),
            )
    alike = defaultdict(list)
    for plot in plots:
        alike[plot.key].append(plot)
    for key, pages in alike.items():
        yield from written(f"plot-{key}", pages[0].subject, figures.plots_pdf(pages))


def _stem(kind: str, shown: HeatMap | Comparison) -> str:
    """A figure's file name. It has the facet's number, since two titles may have one slug."""
    facet = shown.facet
    suffix = f"-{facet.number}-{slug(facet.title)}" if facet.title else ""
    return f"{kind}-{slug(shown.quantity.key)}{suffix}"
