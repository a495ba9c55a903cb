"""`flray report`."""

from pathlib import Path

import typer

from flray.errors import InputError
from flray.home import flray_home
from flray.report.records import History
from flray.tracking.history import newest_grid
from flray.tracking.store import embedded_uri, open_store, quiet_mlflow, tracking_uri


def rebuild_report(name: str, out: Path | None) -> None:
    with quiet_mlflow():
        history = _read(name)
    from flray.report.files import folder_for, write_report

    folder = (out or folder_for(history.name, Path("reports"))).expanduser().absolute()
    try:
        page = write_report(history, folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.", "--out") from None
    if left := sum(run.status == "unfinished" for run in history.runs):
        typer.echo(f"{left} of {len(history.runs)} cells are unfinished.", err=True)
    typer.echo(page)


def _read(name: str) -> History:
    home = flray_home()
    if tracking_uri(home) == embedded_uri(home) and not (home / "mlflow.db").exists():
        raise InputError(
            f"nothing has run in {home} yet. Start with `flray run`, or point FLRAY_HOME or "
            "MLFLOW_TRACKING_URI at the results."
        )
    return newest_grid(open_store(home), name)
