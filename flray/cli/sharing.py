"""`flray export` and `flray verify`: what they print, and their exit status."""

import logging
import secrets
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import typer
from rich.console import Console

from flray.cli.tables import print_table
from flray.environment import environment
from flray.errors import InputError, ServiceError, StorageError
from flray.escaping import one_line
from flray.grid.display import messages_on_stderr
from flray.home import flray_home
from flray.report.estimates import RUNS_SCORE, number, with_unit
from flray.sharing.exporting import export
from flray.sharing.judging import Agreement, CheckedCell
from flray.sharing.study import Altered, CellEnd
from flray.sharing.verifying import Verification, verify
from flray.tracking import views
from flray.tracking.history import read_experiments
from flray.tracking.login import ray_token
from flray.tracking.store import existing_store, quiet_mlflow
from flray.wording import counted

AGREES, DIFFERS, CANNOT = 0, 1, 2
MOST_LISTED = 20


def export_study(
    name: str, grid: int | None, out: Path, with_data: bool, files: Path | None
) -> None:
    with quiet_mlflow(), messages_on_stderr(), redirect_stdout(sys.stderr):
        store = existing_store(flray_home())
        history = read_experiments(store, [name], every_grid=False, grid=grid)
        study, names = export(store, history, out, with_data=with_data, files=files)
    lines = [f"{counted(len(study.cells), 'cell')} of '{study.name}', and the report."]
    lines += [f"  {each}" for each in names[:MOST_LISTED]]
    if len(names) > MOST_LISTED:
        lines.append(f"  and {len(names) - MOST_LISTED:,} more files")
    if study.left_out:
        lines.append(f"  only the name and sum of {counted(len(study.left_out), 'data file')}")
    typer.echo("\n".join(lines), err=True)
    typer.echo(out)


def verify_study(
    file: Path, trust: bool, sample: int | None, data: Sequence[Path], out: Path | None
) -> int:
    """Returns the exit status."""
    views.log.addFilter(_is_a_warning)  # its link would lead to the verifier's own store
    # Without a token, Ray would write one into the user's home.
    token = {} if ray_token() else {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    try:
        with environment(token), redirect_stdout(sys.stderr):
            done = verify(file, trust=trust, sample=sample, data=data, out=out)
    except Altered as error:
        typer.echo(one_line(f"{file.name} DIFFERS: {error}"))
        return DIFFERS
    except Exception as error:  # Python's own exit status would say that the results differ
        if not isinstance(error, InputError | ServiceError | StorageError):
            traceback.print_exc()
        typer.echo(one_line(f"Error: cannot verify {file.name}: {error}"), err=True)
        return CANNOT
    finally:
        views.log.removeFilter(_is_a_warning)
    head = ["cell", "score", "in the file", "here", "verdict"]
    print_table(Console(), head, *map(_row, done.cells))
    typer.echo(RUNS_SCORE)
    return _conclude(file, done)


def _is_a_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _row(checked: CheckedCell) -> list[str]:
    config = checked.cell.config
    score = config.task.scorecard.headline

    def value(outcome: CellEnd | None) -> str:
        found = (outcome.metrics | outcome.summary).get(score.name) if outcome else None
        return "" if found is None else number(found, score)

    # A name that the author has chosen could hide what ran.
    real = f" ({config.attack.title} vs {config.defense.title})" * bool(checked.entry.names)
    assert checked.agreement
    verdict = ": ".join(filter(None, (checked.agreement.value, checked.detail)))
    scores = value(checked.entry.expected), value(checked.found)
    return [one_line(checked.cell.label + real), with_unit(score.name, score), *scores, verdict]


def _conclude(file: Path, done: Verification) -> int:
    counts = Counter(each.agreement for each in done.cells)
    told = "; ".join(f"{kind.value.lower()}: {counts[kind]}" for kind in Agreement if counts[kind])
    is_compared = counts[Agreement.BITS] or counts[Agreement.SPREAD]
    if counts[Agreement.DIFFERS]:
        status, verdict = DIFFERS, "DIFFERS"
    elif counts[Agreement.UNKNOWN] or not is_compared:
        status, verdict = CANNOT, "cannot be verified"
    else:
        status, verdict = AGREES, "agrees"
    whole = counted(len(done.study.cells), "cell")
    part = f"a sample of {len(done.cells)} of its " * (len(done.cells) < len(done.study.cells))
    typer.echo(f"{file.name} {verdict}, on {part}{whole} ({told}).")
    if not done.is_report_confirmed:
        typer.echo(
            "The report in the file is NOT confirmed: another flray wrote it, and this one writes "
            "another. Do not rely on it. With --out you get the report of the verified numbers."
        )
    if done.page:
        typer.echo(done.page)
    return status
