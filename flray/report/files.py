"""Writes all the files of a report into one folder."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from flray.escaping import slug
from flray.report import latex_floats, tables
from flray.report.cell_table import cells_as_csv
from flray.report.comparison import Comparison
from flray.report.latex_floats import Included
from flray.report.layout import Facet, arrange
from flray.report.maps import (
    MAIN_SECTIONS,
    OPTIONAL_SECTIONS,
    SUCCESS,
    HeatMap,
    headline_quantities,
    heat_maps,
    quantities,
)
from flray.report.page import as_html
from flray.report.pictures import as_png
from flray.report.ranking import ranking
from flray.report.records import History
from flray.report.tuned import tuned_table

PAGE = "report.html"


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
    maps = [each for quantity in quantities(facets) for each in heat_maps(quantity, facets)]
    rankings = [found for facet in facets if (found := ranking(facet, maps))]
    headlines = [each for each in maps if each.quantity.section in MAIN_SECTIONS]
    further = [each for each in maps if each.quantity.section in OPTIONAL_SECTIONS]
    parts: list[tables.Tabled] = [*headlines, *rankings, *comparisons, *further]
    shown = [*map(tables.table_of, parts), *filter(None, [tuned_table(facets)])]
    texts = {
        PAGE: as_html(history, facets, maps, rankings, comparisons),
        "table.csv": tables.as_csv(facets),
        "runs.csv": cells_as_csv(history),
        "table.md": tables.as_markdown(history.name, shown),
        "table.tex": tables.as_latex(history.name, shown),
    }
    if comparisons:
        texts["compare.csv"] = tables.comparisons_as_csv(comparisons)
    folder.mkdir(parents=True, exist_ok=True)
    _remove_stale_files(folder, [quantity.key for quantity in quantities(facets)])
    for heat_map in headlines:
        (folder / f"{_stem('heatmap', heat_map)}.png").write_bytes(as_png(heat_map))
    if with_pdfs:
        included = list(_write_pdfs(folder, facets, maps, comparisons))
        texts["figures.tex"] = latex_floats.figures(history.name, included)
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8", newline="")
    return folder / PAGE


def _remove_stale_files(folder: Path, keys: list[str]) -> None:
    """An earlier report's figures would pass for this one's. Its table.csv names its scores."""
    if (table := folder / "table.csv").is_file():
        keys += table.read_text("utf-8", "replace").partition("\n")[0].split(",")
    known = "|".join(re.escape(slug(key)) for key in keys)
    stale = rf"(heatmap|curves|compare)-({known})(-\d+-.*)?\.(png|pdf)|compare\.csv|figures\.tex"
    for path in list(folder.iterdir()):
        if re.fullmatch(stale, path.name):
            path.unlink()


def _write_pdfs(
    folder: Path, facets: list[Facet], maps: list[HeatMap], comparisons: Sequence[Comparison]
) -> Iterator[Included]:
    from flray.report import paper_figures as figures

    def written(stem: str, title: str, pdf: figures.Pdf) -> Iterator[Included]:
        if pdf.pages:
            (folder / f"{stem}.pdf").write_bytes(pdf.content)
            yield Included(stem, title, pdf.pages)

    for heat_map in maps:
        yield from written(
            _stem("heatmap", heat_map), heat_map.title, figures.heat_map_pdf(heat_map)
        )
    for each in comparisons:
        yield from written(_stem("compare", each), each.title, figures.comparison_pdf(each))
    rows = [(facet, name, row) for facet in facets for name, row in facet.rows.items()]
    for quantity in (*headline_quantities(facets), SUCCESS):
        for number, (facet, name, row) in enumerate(rows, 1):
            title = ", ".join(filter(None, (f"{facet.row_axis}={name}", facet.title)))
            drawn = {c: g for c, g in row.items() if g.finished and quantity.measure(g)}
            yield from written(
                f"curves-{slug(quantity.key)}-{number}-{slug(f'{name} {facet.title}')}",
                f"{quantity.title} by round, {title}",
                figures.curves_pdf(title, quantity, drawn),
            )


def _stem(kind: str, shown: HeatMap | Comparison) -> str:
    """A figure's file name. It has the facet's number, since two titles may have one slug."""
    facet = shown.facet
    suffix = f"-{facet.number}-{slug(facet.title)}" if facet.title else ""
    return f"{kind}-{slug(shown.quantity.key)}{suffix}"
