"""Tells the scheduler which cells are left to run, and has their results sent to MLflow."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from flray.errors import InputError
from flray.grid.cells import Cell, Grid
from flray.grid.identity import short_hash
from flray.results import Result, Results
from flray.tracking import schema, stored_runs, views
from flray.tracking.continuation import Continuation
from flray.tracking.faults import explained, is_outage
from flray.tracking.lines import lines_of
from flray.tracking.loading import with_curves
from flray.tracking.locks import Locks
from flray.tracking.members import Members
from flray.tracking.mirror import restore_mirror
from flray.tracking.parents import open_parent
from flray.tracking.reports import log_report
from flray.tracking.reuse import Reuse
from flray.tracking.spool import Spool, updates_name, writing
from flray.tracking.store import Store
from flray.tracking.upload import TOO_LARGE, Destination, Upload
from flray.tracking.uploader import Uploader

log = logging.getLogger(__name__)


class Tracker:
    """MLflow says what is finished. File locks under FLRAY_HOME say what is being run."""

    def __init__(self, store: Store, grid: Grid, fresh: bool, on_abort: Callable[[], None]) -> None:
        self._store, self._client, self._grid = store, store.client, grid
        self._on_abort = on_abort
        self._results: dict[str, Result] = {}
        try:
            self._begin(fresh)  # it writes a run and a file, so a bad credential shows here
        except Exception as error:
            raise explained(error, store, at_start=True) from None
        self._uploader = Uploader(store, self._uploaded)
        self.raise_if_broken = self._uploader.raise_if_broken

    def _begin(self, fresh: bool) -> None:
        store, grid = self._store, self._grid
        experiment = store.experiment(grid.job.name)
        self._experiment_id = experiment.experiment_id
        # Not the store's address: the same store may be opened directly or through a server.
        key = short_hash([experiment.name, experiment.experiment_id, experiment.creation_time])
        self._folder = store.home / "spool" / key
        self._locks, started = Locks(self._folder), time.time()
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        with store.alone():
            runs = store.every_run(self._experiment_id)[::-1]
            stored_runs.mark_orphans(store, runs, self._locks)
            stored_runs.close_unresumable(store, runs, self._locks, self._folder)
            self._stored = Reuse(store, runs)
            unsettled = [cell for cell in grid.cells if cell.id not in grid.settled]
            replaced = unsettled if fresh else list(filter(self._is_outdated, unsettled))
            self._supersede(replaced)
            self._continuation = Continuation(
                store, [] if fresh else self._stored.current(), grid.cells
            )
            self._scratch = self._folder / f"{grid.id}.scratch"
            if self._locks.acquire(grid.id):  # what a killed process has left
                shutil.rmtree(self._scratch, ignore_errors=True)
            runs = store.every_run(self._experiment_id) if replaced else runs
            parent = open_parent(store, self._experiment_id, grid, runs, fresh, started)
            self.parent_id = parent.run_id
            stored = {cell: run for cell in grid.cells if (run := self._stored.of(cell))}
            colours = {cell.id: run.data.tags.get(schema.COLOUR) for cell, run in stored.items()}
            lines = lines_of(grid.cells, colours)
            self._members = Members(store, self._experiment_id, self.parent_id, lines)
            self._members.gather(stored, runs)
        self._to = Destination(
            store, self._experiment_id, grid.job.name, self._members, grid.job.folder
        )
        headlines = (cell.config.task.scorecard.headline.name for cell in grid.cells)
        views.install(store, self._experiment_id, parent, lines.values(), headlines)
        views.announce(store, experiment, parent)
        # Now, while MLflow is known to be up.
        complete = [(c, run) for c, run in stored.items() if schema.COMPLETE in run.data.tags]
        seconds = store.many_series((run.info.run_id, schema.ROUND_SECONDS) for _, run in complete)
        for (cell, run), own in zip(complete, seconds.values(), strict=True):
            self._results[cell.id] = stored_runs.result_of(store, run, cell, own)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error:
            self._abort("FAILED" if isinstance(error, Exception) else "KILLED")
        self._locks.release_all()

    def earlier_result(self, cell: Cell) -> Result | None:
        """The cell's result, if an earlier grid or another process has produced it."""
        if result := self._locks.announced(cell):
            self._results[cell.id] = result
        return self._results.get(cell.id)

    def scratch_folder(self) -> tempfile.TemporaryDirectory[str]:
        """A temporary folder beside the spools."""
        with writing(self._folder):
            self._scratch.mkdir(exist_ok=True)
            return tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)

    def holds_up(self, cell: Cell) -> bool:
        """Whether the cell is to go on from one of this grid that has yet to be stored."""
        shorter = None if self._uploader.is_down else self._continuation.shorter_cell(cell)
        return bool(shorter and not self.earlier_result(shorter))

    def claim(self, cell: Cell) -> Upload | None:
        """Locks a cell to run it. None if another process runs it or has just finished it."""
        if not self._locks.acquire(cell.id):
            return None
        if self._locks.announced(cell):
            self._locks.release(cell.id)
            return None
        spool = Spool(self._folder / cell.id)
        if (run := self._stored.of(cell)) and self._store.shares_artifacts:
            with self._unless_down(), self._store.unless_deleted(run.info.run_id):
                restore_mirror(self._store, run.info.run_id, spool)
        if self._passed_its_updates(cell, spool):
            self._discard(cell)
            spool = Spool(spool.folder)
        continues = None
        if not cell.incompatibility:
            with self._unless_down():
                continues = self._continuation.head_start(cell, spool, self._results)
        upload = Upload(cell, spool, self._to, continues)
        self._uploader.add(upload)
        return upload

    def finish(self) -> Results:
        self._uploader.drain(self._grid.cells[0].config.tracking.wait)
        results = with_curves(self._store, (self._results[cell.id] for cell in self._grid.cells))
        failed = any(result.status == "failed" for result in results)
        log_report(self._store, self.parent_id)
        try:
            self._gather()
            self._end_parent("FAILED" if failed else "FINISHED")
        except Exception as error:
            raise explained(error, self._store) from None
        return results

    def _gather(self) -> None:
        """Takes in the cells that other grids have run meanwhile."""
        with self._store.alone():
            runs = {run.info.run_id: run for run in self._store.every_run(self._experiment_id)}
            ended = ((cell, self._results[cell.id].run_id) for cell in self._grid.cells)
            if self.parent_id in runs:
                found = {cell: runs[run_id] for cell, run_id in ended if run_id in runs}
                self._members.gather(found, list(runs.values()))

    def _end_parent(self, status: str) -> None:
        with self._store.unless_deleted(self.parent_id):
            self._client.set_terminated(self.parent_id, status)

    def _abort(self, status: str) -> None:
        """Marks the open runs as ended before sending anything: a stopped job has 3 seconds."""
        self._on_abort()
        unsent = self._uploader.stop(patience=1)
        with suppress(Exception):  # MLflow may be the very cause; the next run tidies up
            for upload in unsent:
                upload.mark_killed()
            self._end_parent(status)
            self._uploader.stop(patience=10)
            for upload in unsent:
                upload.send_progress()
                upload.mark_killed()

    def _uploaded(self, upload: Upload, result: Result) -> None:
        self._results[upload.cell.id] = result
        self._locks.announce(upload.cell, result)
        if result.status != "failed":
            upload.spool.remove()
        self._locks.release(upload.cell.id)

    def _is_outdated(self, cell: Cell) -> bool:
        if not (run := self._stored.of(cell)):
            self._stored.explain(cell)
            return False
        if schema.COMPLETE not in run.data.tags:
            return False
        is_finished = run.data.tags.get(schema.STATUS) == "finished"
        return is_finished and self._lacks_updates(cell, cell.config.rounds, set())

    @contextmanager
    def _unless_down(self) -> Iterator[None]:
        """Ignores an MLflow outage, around calls that only spare computing rounds again."""
        try:
            yield
        except Exception as error:
            if not is_outage(error, self._store):
                raise

    def _passed_its_updates(self, cell: Cell, spool: Spool) -> bool:
        if cell.config.tracking.save_updates:
            spool.rewind()
            with self._unless_down():
                return self._lacks_updates(cell, spool.round, set(spool.saved_updates()))
        return False

    def _lacks_updates(self, cell: Cell, done: int, in_spool: set[int]) -> bool:
        """Whether updates are wanted of rounds that ran before `save_updates` named them."""
        lacking = {r for r in cell.config.tracking.save_updates if r <= done} - in_spool
        if lacking and (run := self._stored.of(cell)):
            sent = self._store.artifacts(run.info.run_id, schema.UPDATES)
            refused = Path(self._store.home, TOO_LARGE, run.info.run_id)
            names = {round: updates_name(round) for round in lacking}
            lacking = {r for r, n in names.items() if not (n in sent or (refused / n).exists())}
        if lacking:
            log.info("%s: runs again, to save the updates of round %d.", cell.label, min(lacking))
        return bool(lacking)

    def _supersede(self, cells: list[Cell]) -> None:
        for cell in cells:
            if not self._locks.acquire(cell.id):
                raise InputError(f"another process is running '{cell.label}'. Stop it first.")
            self._locks.release(cell.id)
        for cell in cells:
            self._discard(cell)

    def _discard(self, cell: Cell) -> None:
        # MLflow first: with the spool gone, nothing would tell that the run's rounds are void.
        if run := self._stored.of(cell):
            try:
                stored_runs.supersede(self._store, run)
            except Exception as error:
                raise explained(error, self._store) from None
        self._stored.forget(cell)
        Spool(self._folder / cell.id).remove()
