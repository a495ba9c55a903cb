"""`flray.run`: from a config to its results."""

import logging
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

from flray.actors import startup
from flray.actors.in_process import run_in_process
from flray.actors.scaling import local_plan
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import Grid, prepare
from flray.grid.display import Display, messages_on_stderr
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
    with messages_on_stderr() as console, quiet_mlflow(), as_in_a_worker():

        def run_grid(grid: Grid) -> Results:
            display = Display(console, grid.cells, has_bars=not debug)
            if debug:
                return run_in_process(grid, display)
            cluster = startup.cluster_address(address)
            if not (fresh or cluster) and (stored := unchanged_results(flray_home(), grid)):
                for cell, result in zip(grid.cells, stored, strict=True):
                    display.end(cell.label, result, reused=result.status == "finished")
                return stored
            return _run_grid(grid, display, cluster, fresh)

        job = load_job(config, [overrides] if isinstance(overrides, str) else overrides)
        grid = prepare(job, weights_of_run)
        if outline := check_tuning(grid):
            log.info(outline)
            job = tuned_job(job, lambda trials: run_grid(prepare(trials, weights_of_run)))
            grid = prepare(job, weights_of_run)
        results = run_grid(grid)
    for place, cell in enumerate(grid.cells):
        results[place] = replace(results[place], tuned={r.key: v for r, v in cell.tuned.items()})
    return results


def _run_grid(grid: Grid, display: Display, address: str | None, fresh: bool) -> Results:
    from flray.actors.by_value import sent_by_value
    from flray.actors.scheduler import Scheduler
    from flray.tracking.tracker import Tracker

    is_embedded = not address and not startup.is_connected()
    try:
        if is_embedded:
            local_plan(grid.cells[0].config.resources, grid.demand)
        with ExitStack() as stack:
            # Opening MLflow takes as long as starting Ray and the actors, so the two overlap.
            will_run = fresh or not has_store(flray_home())
            store = stack.enter_context(ThreadPoolExecutor(1)).submit(open_store, flray_home())
            ray_stack = stack.enter_context(ExitStack())

            def connect() -> None:
                with display.paused():  # Ray's first lines would tear the bars
                    ray_stack.enter_context(startup.connect(address))
                ray_stack.enter_context(_stop_like_ctrl_c())  # Ray has set a handler of its own

            stack.callback(display.progress.stop)
            ray_stack.enter_context(_stop_like_ctrl_c())
            if not is_embedded:
                connect()
            stack.enter_context(sent_by_value(grid.job.components()))
            scheduler = Scheduler(grid, display, connect if is_embedded else None)
            stack.enter_context(closing(scheduler))
            if will_run:
                scheduler.warm_up()
            display.progress.start()
            with Tracker(store.result(), grid, fresh, on_abort=scheduler.interrupt) as tracker:
                scheduler.run(tracker)
                return tracker.finish()
    except InputError as error:
        raise grid.job.locate(error) from None


@contextmanager
def _stop_like_ctrl_c() -> Iterator[None]:
    """`ray job stop` sends SIGTERM."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
