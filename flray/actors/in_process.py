"""`--debug`: runs a grid's cells in the caller's own thread, with no Ray and no MLflow."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from flray.actors import cluster, machine
from flray.cell.setup import Setup
from flray.environment import environment
from flray.errors import CellError
from flray.grid import plan
from flray.grid.cells import Cell, Grid
from flray.grid.display import Display
from flray.grid.lineage import RoundEntry
from flray.home import flray_home, make_private
from flray.results import Curves, Result, Results
from flray.simulation.local import local_simulation
from flray.simulation.record import UPDATES
from flray.tracking.spool import Spool
from flray.tracking.summary import summarize

log = logging.getLogger(__name__)

BREAKPOINT = "PYTHONBREAKPOINT"


def run_in_process(grid: Grid, display: Display) -> Results:
    """Every cell runs, and none is stored: a user at a breakpoint can change any number."""
    log.info("Debugging in this process. Every cell runs from its start, and none is stored.")
    results, curves, device = Results(), [], _device(grid)
    for cell in grid.cells:
        logged: Curves = {}
        result = Result(run_id=None, status="not_applicable", cell=cell.coordinates)
        if cell.incompatibility:
            scorecard = cell.config.task.scorecard
            result = replace(result, reason=cell.incompatibility, scorecard=scorecard)
        else:
            with torch.random.fork_rng(devices=[]), environment(_without_rays_debugger()):
                summary = summarize(
                    _rounds(cell, device, display, logged),
                    cell.config.task.scorecard,
                    cell.config.is_attacked,
                )
            result = summary.added_to(replace(result, status="finished"))
        display.end(cell.label, result)
        results.append(result)
        curves.append((result, logged))
    results.read_curves = partial(_kept_curves, curves)
    return results


def _without_rays_debugger() -> dict[str, str]:
    """Once Ray has run in a process, as in a notebook, `breakpoint()` goes to Ray."""
    return {BREAKPOINT: ""} if os.environ.get(BREAKPOINT, "").startswith("ray.") else {}


def _device(grid: Grid) -> torch.device:
    """The one that a normal run would train on. Sizing up the machine imports Ray."""
    wanted = grid.cells[0].config.resources
    if (
        torch.cuda.is_available()
        and plan.actor_size(wanted, grid.demand, [cluster.this_machine()]).gpus
    ):
        if first := machine.gpus().usable[0]:
            torch.cuda.set_device(first)
        return torch.device("cuda")
    return torch.device("cpu")


def _rounds(
    cell: Cell, device: torch.device, display: Display, logged: Curves
) -> Iterator[RoundEntry]:
    config = cell.config
    display.start(cell.label, 0, config.rounds)
    try:
        for record, _ in local_simulation(Setup.of(config, cell.dataset), device).run():
            if UPDATES in record:
                folder = Spool(make_private(flray_home()) / "debug" / cell.id)
                path = folder.keep_updates(record["round"], record.pop(UPDATES))
                log.info("%s: the updates are in %s", cell.label, path)
            for name, value in record["metrics"].items():
                logged.setdefault(name, {})[record["round"]] = value
            display.advance(cell.label, record["round"], record["metrics"])
            yield record
        return
    except CellError as error:
        # `blame` has wrapped what the user's code raised.
        who, is_wrapped, _ = str(error).partition(" failed: ")
        cause = (error.__context__ if is_wrapped else None) or error
    cause.add_note(f"This stopped {f'{who}, in ' if is_wrapped else ''}the cell {cell.label}.")
    raise cause


def _kept_curves(kept: list[tuple[Result, Curves]], result: Result, _: tuple[str, ...]) -> Curves:
    return next(curves for own, curves in kept if own.cell is result.cell)
