"""`flray check`: validates a config, and prints what a run would do."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path
from textwrap import shorten

import typer

from flray.actors.scaling import local_plan
from flray.cell.budget import budget_of
from flray.config.job import load_job
from flray.data.base import holdout_size
from flray.data.describing import describe_data
from flray.errors import InputError
from flray.grid.cells import Cell, Grid, check_without_data, prepare
from flray.grid.display import messages_on_stderr
from flray.tracking.stored_models import weights_of_run
from flray.tuning.contest import check_tuning
from flray.wording import counted

MOST_NAMED = 6
LABELS = {"classes": "classes", "flags": "labels", "amounts": "targets", "values": "targets"}
MOST_CELLS_LISTED, MOST_OF_A_KIND, LONGEST_AXIS = 12, 6, 140


def check_job(file: Path, overrides: Sequence[str]) -> None:
    with messages_on_stderr():
        job = load_job(file, overrides)
        sources = {variant.config.data.title: variant.config.data for variant in job.variants}
        if missing := [name for name, data in sources.items() if data.needs_download()]:
            check_without_data(job)
            typer.echo(
                f"{job.name}: {len(job.variants)} cells are valid so far. The first run downloads "
                f"{', '.join(missing)}; the checks against the data and the plan wait for that."
            )
            known = (each.config for each in job.variants if not each.config.awaits_data)
            runnable = (config for config in known if not config.incompatibility())
            for line in dict.fromkeys(map(str, filter(None, map(budget_of, runnable)))):
                typer.echo(f"  {line}")
            return
        grid = prepare(job, weights_of_run)
        tuning = check_tuning(grid)
    try:
        plan = local_plan(grid.cells[0].config.resources, grid.demand)
    except InputError as error:
        raise job.locate(error) from None
    typer.echo(f"{job.name}: valid.")
    is_small = len(grid.cells) <= MOST_CELLS_LISTED
    lines = (
        [f"  {cell.label}: {_outline(cell)}" for cell in grid.cells] if is_small else _summary(grid)
    )
    for line in (*_at_most(MOST_OF_A_KIND, map(how_it_was_read, grid.cells)), *lines, plan):
        typer.echo(line)
    if tuning:
        typer.echo(tuning)


def _outline(cell: Cell) -> str:
    if cell.incompatibility:
        return f"not applicable: {cell.incompatibility}"
    config, clients = cell.config, cell.config.clients
    attackers = f", {clients.attacker_count} attacking" if config.is_attacked else ""
    start = ", from a stored model" if config.init else ""
    budget = f"; {found}" if (found := budget_of(config)) else ""
    return (
        f"{config.model.title} on {config.data.title}{start}, {config.rounds} rounds, "
        f"{clients.sampled} of {clients.count} clients{attackers}{budget}"
    )


def _summary(grid: Grid) -> list[str]:
    """The axes, and then the cells by what they do."""
    lines, size = [], prod(map(len, grid.job.values["grid"].values()))
    for axis in grid.job.axes:
        labels = grid.labels_on(axis)
        lines.append(f"  {axis} ({len(labels)}): {shorten(', '.join(labels), LONGEST_AXIS)}")
    if excluded := size - len(grid.cells):
        lines.append(f"  {counted(excluded, 'cell')} excluded")
    for is_blocked in (False, True):
        counts = Counter(_outline(c) for c in grid.cells if bool(c.incompatibility) == is_blocked)
        told = (f"  {counted(count, 'cell')}: {outline}" for outline, count in counts.most_common())
        lines += _at_most(MOST_OF_A_KIND, told)
    return lines


def _at_most(count: int, lines: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(lines))
    if len(distinct) <= count:
        return distinct
    return [*distinct[: count - 1], f"  and {len(distinct) - count + 1} more like these"]


def how_it_was_read(cell: Cell) -> str:
    source, data = cell.config.data, cell.dataset
    names, held_out = data.output_names, holdout_size(source, data)
    shown = ", ".join(names if len(names) <= MOST_NAMED else (*names[:3], "...", names[-1]))
    labels = (
        f"{len(names)} {LABELS[data.labels].removesuffix('s' * (len(names) == 1))} ({shown})"
        if names
        else "no target"
    )
    training = len(data.y_train) - (data.validation or held_out)
    scaling = data.scaling + " and normalised" * bool(data.normalized)
    return (
        f"Data: {source.title} as {data.reading} of {' x '.join(map(str, data.shape.sample))} "
        f"{data.x_train.dtype}, {scaling}; {labels}; {training:,} to "
        f"train, {held_out:,} held out{' from the validation set' if data.validation else ''}, "
        f"{len(data.y_test):,} to test.{''.join(f' {line}' for line in describe_data(data))}"
    )
