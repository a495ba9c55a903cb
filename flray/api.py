"""`flray.run`: from a config to its results."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

from flray.actors.in_process import run_in_process
from flray.actors.scaling import local_plan
from flray.actors.session import Session
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import Grid, Inspector
from flray.grid.display import Display, messages_on_stderr
from flray.grid.runner import Runner
from flray.grid.stages import run_in_stages
from flray.home import flray_home
from flray.results import Results
from flray.tracking.store import has_store, open_store, quiet_mlflow
from flray.tracking.stored_models import weights_of_run
from flray.tracking.unchanged import unchanged_results
from flray.tuning.contest import check_tuning, tuned_job

log = logging.getLogger(__name__)


def run(
    config: str | PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    fresh: bool = False,
    debug: bool = False,
) -> Results:
    """Run a config, given as a path or a mapping, and return a result for each cell.

    `overrides` are `KEY=VALUE` strings. It runs on the Ray that this process has started, else
    on the cluster that `address` or RAY_ADDRESS names, else on an embedded one. Finished cells
    are skipped and broken ones resumed, unless `fresh`. Bad input raises `flray.InputError`.

    With `debug` every cell runs in this thread, nothing is stored, and the first error is raised.
    """
    if debug and address:
        raise InputError(
            "runs in this process, so it cannot join a cluster. Leave one out.", "--debug"
        )
    with open_runner(address, fresh, debug) as runner:
        job = load_job(config, [overrides] if isinstance(overrides, str) else overrides)
        grid = runner.prepare(job)
        if outline := check_tuning(grid):
            log.info(outline)
            grid = runner.prepare(tuned_job(job, runner.run_job))
        results = runner.run(grid)
    for place, cell in enumerate(grid.cells):
        results[place] = replace(results[place], tuned={r.key: v for r, v in cell.tuned.items()})
    return results


@contextmanager
def open_runner(address: str | None, fresh: bool = False, debug: bool = False) -> Iterator[Runner]:
    """Runs any number of grids on one Ray, with each data set loaded once."""
    with messages_on_stderr() as console, quiet_mlflow(), as_in_a_worker(), Session(address) as ray:

        def run_grid(grid: Grid) -> Results:
            display = Display(console, grid.cells, has_bars=not debug)
            if debug:
                return run_in_process(grid, display)
            if not (fresh or ray.address) and (stored := unchanged_results(flray_home(), grid)):
                for cell, result in zip(grid.cells, stored, strict=True):
                    display.end(cell.label, result, reused=result.status == "finished")
                return stored
            return _run_grid(grid, display, ray, fresh)

        def run_whole(grid: Grid) -> Results:
            if debug and grid.sources:
                raise InputError(
                    "stores no model for `init.cell` to start from. Leave one of them out.",
                    "--debug",
                )
            return run_in_stages(grid, inspector, run_grid)

        inspector = Inspector(weights_of_run)
        yield Runner(inspector.prepare, run_whole)


def _run_grid(grid: Grid, display: Display, ray: Session, fresh: bool) -> Results:
    from flray.actors.by_value import sent_by_value
    from flray.actors.scheduler import Scheduler
    from flray.tracking.tracker import Tracker

    try:
        if ray.is_embedded:
            local_plan(grid.cells[0].config.resources, grid.demand)
        with ExitStack() as stack:
            will_run = fresh or not has_store(flray_home())
            opening = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(display.progress.stop)
            stack.enter_context(sent_by_value(grid.job.components()))
            # It may fork, so it comes before any thread.
            scheduler = stack.enter_context(closing(Scheduler(grid, display, ray)))
            ray.stop_like_ctrl_c()
            # Opening MLflow takes as long as starting Ray and the actors, so the two overlap.
            store = opening.submit(open_store, flray_home())
            scheduler.warm_up(will_run)
            display.progress.start()
            with Tracker(store.result(), grid, fresh, on_abort=scheduler.interrupt) as tracker:
                scheduler.run(tracker)
                return tracker.finish()
    except InputError as error:
        raise grid.job.locate(error) from None
