"""`flray report`: writes the report of stored grids again."""

from pathlib import Path

import typer
from rich.console import Console

from flray.errors import InputError
from flray.home import flray_home
from flray.tracking.history import read_experiments
from flray.tracking.store import existing_store, quiet_mlflow


def rebuild_report(
    names: list[str], out: Path | None, every_grid: bool, compare: str | None
) -> None:
    with quiet_mlflow():
        history = read_experiments(existing_store(flray_home()), names, every_grid)
    # matplotlib is slow to import, and a wrong name should not wait for it.
    from flray.cli.tables import print_table
    from flray.report import comparison, tables
    from flray.report.files import folder_for, write_report
    from flray.report.layout import arrange

    comparisons = comparison.compare(arrange(history), compare) if compare is not None else []
    folder = (out or folder_for(history.name, Path("reports"))).expanduser().absolute()
    try:
        page = write_report(history, folder, comparisons, with_pdfs=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.", "--out") from None
    for table in map(tables.table_of, comparisons):
        typer.echo(table.title, err=True)
        print_table(Console(stderr=True), *tables.texts(table, str))
    contrasts = [contrast for each in comparisons for contrast in each.contrasts]
    if few := sum(contrast.verdict == comparison.TOO_FEW for contrast in contrasts):
        advice = "A test needs 3 seeds in common, and 5 or more to find much."
        typer.echo(f"{few} of {len(contrasts)} pairs have {comparison.TOO_FEW}. {advice}", err=True)
    for note in history.notes:
        typer.echo(note, err=True)
    if left := sum(run.status == "unfinished" for run in history.runs):
        typer.echo(f"{left} of {len(history.runs)} cells are unfinished.", err=True)
    typer.echo(page)
