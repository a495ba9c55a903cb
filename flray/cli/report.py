"""`flray report`: lists an experiment's grids, or writes the report of stored ones again."""

from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import typer
from rich.console import Console

from flray.errors import InputError
from flray.escaping import one_line
from flray.home import flray_home
from flray.report.records import History
from flray.tracking.faults import reading
from flray.tracking.grids import StoredGrid, contents_of
from flray.tracking.history import read_experiments
from flray.tracking.store import existing_store, quiet_mlflow

SOURCE = ".source"
"""The file in a report's folder that says what the report is of."""
MOST_DIFFERENCES, LONGEST_DIFFERENCE = 6, 70


def list_grids(names: list[str]) -> None:
    with quiet_mlflow(), reading(store := existing_store(flray_home())):
        experiments = [contents_of(store, name) for name in dict.fromkeys(names)]
    for name, _, grids in experiments:
        if not grids:
            typer.echo(f"'{name}' holds no grid.", err=True)
        for earlier, grid in zip([None, *grids], grids, strict=False):
            started, cells = datetime.fromtimestamp(grid.started), grid.parent.data.params
            count = f", cells: {cells['cells']}" if "cells" in cells else ""
            status = grid.parent.info.status.lower()
            typer.echo(f"{name} --grid {grid.number}: {status}{count}, {started:%Y-%m-%d %H:%M}")
            for line in _differences(grid, earlier):
                typer.echo(f"    {line}")


def _differences(grid: StoredGrid, earlier: StoredGrid | None) -> list[str]:
    """The first grid's axes, and for a later one what has changed since the one before it."""
    own = grid.parent.data.params
    before = earlier.parent.data.params if earlier else {}
    comparable = {key.removeprefix("grid.") for key in before} - {"cells"}
    keys = [
        key
        for key in own
        if key.startswith("grid.") or (key in comparable and f"grid.{key}" not in own)
    ]
    keys.sort(key=lambda key: (not key.startswith("grid."), key.count("."), key))
    lines = [one_line(f"{key}: {own[key]}") for key in keys if own[key] != before.get(key)]
    lines = [line[:LONGEST_DIFFERENCE] + "…" * (len(line) > LONGEST_DIFFERENCE) for line in lines]
    more = len(lines) - MOST_DIFFERENCES
    return lines[:MOST_DIFFERENCES] + [f"and {more} more"] * (more > 0)


def rebuild_report(
    names: list[str], out: Path | None, every_grid: bool, grid: int | None, compare: str | None
) -> None:
    with quiet_mlflow():
        history = read_experiments(existing_store(flray_home()), names, every_grid, grid=grid)
    # matplotlib is slow to import, and a wrong name should not wait for it.
    from flray.cli.tables import print_table
    from flray.report import comparison, tables
    from flray.report.answer import answer
    from flray.report.estimates import METHOD
    from flray.report.files import write_report
    from flray.report.layout import arrange
    from flray.report.standings import Order

    facets = arrange(history)
    comparisons = comparison.compare(facets, compare) if compare is not None else []
    source = "all" if every_grid and not history.number else history.run_id
    folder = (out or _folder_for(history, source)).expanduser().absolute()
    try:
        page = write_report(history, folder, comparisons, with_pdfs=True)
        (folder / SOURCE).write_text(source)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.", "--out") from None
    for table in map(tables.of_comparison, comparisons):
        typer.echo(table.title, err=True)
        print_table(Console(stderr=True), *tables.texts(table, str))
        typer.echo(table.method, err=True)
    contrasts = [contrast for each in comparisons for contrast in each.contrasts]
    if few := sum(contrast.verdict == comparison.TOO_FEW for contrast in contrasts):
        advice = "A test needs 3 seeds in common, and 5 or more to find much."
        typer.echo(f"{few} of {len(contrasts)} pairs have {comparison.TOO_FEW}. {advice}", err=True)
    said = " ".join(answer(list(map(Order, facets))))
    for note in (one_line(said), METHOD, *history.notes):
        typer.echo(note, err=True)
    if left := sum(run.status == "unfinished" for run in history.runs):
        typer.echo(f"{left} of {len(history.runs)} cells are unfinished.", err=True)
    typer.echo(page)


def _folder_for(history: History, source: str) -> Path:
    """reports/NAME, unless that holds a report of something else, which stays."""
    from flray.report.files import PAGE, folder_for

    plain = folder_for(history.name, Path("reports"))
    what = f"grid-{history.number}" if history.number else "all" if source == "all" else "merged"
    # The last is for a grid of the same name and number from another store.
    endings = ("", f"-{what}", f"-{what}-{sha256(source.encode()).hexdigest()[:8]}")
    folders = [plain.with_name(plain.name + ending) for ending in endings]
    own = [each for each in folders if _source_of(each) == source]
    free = [each for each in folders if not (each / PAGE).exists()]
    if (chosen := [*own, *free, folders[-1]][0]) != plain and plain not in free:
        typer.echo(f"{plain} holds another report, and stays as it is.", err=True)
    return chosen


def _source_of(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        return (folder / SOURCE).read_text()
    return None
