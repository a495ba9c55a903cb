"""Gives each cell of a grid to a free cell runner, and again if it loses a worker."""

import logging
import threading
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import ray

from flray.actors.cell_runner import NO_CUDA, CellRunner, RemoteCellRunner
from flray.actors.exporter import Exporter
from flray.actors.scaling import Scaler
from flray.actors.telemetry import GridTelemetry
from flray.errors import CellError, WorkerLost
from flray.grid.cells import Cell, Grid
from flray.grid.display import Display
from flray.grid.plan import Staffing
from flray.results import Result
from flray.tracking.tracker import Tracker
from flray.tracking.upload import Upload

log = logging.getLogger(__name__)

MOST_LOSSES_AT_ONE_ROUND = 4
MOST_RUNNERS = 1024
LONG_RUN_SECONDS = 60


@dataclass(eq=False)
class Claim:
    """A cell that this process has locked."""

    upload: Upload
    losses: int = 0
    lost_after: int = -1


class Scheduler:
    def __init__(self, grid: Grid, scaler: Scaler, display: Display) -> None:
        self._grid, self._scaler, self._display = grid, scaler, display
        self._sources = grid.job.plugin_sources()
        self._wait = grid.cells[0].config.resources.wait
        self._exporter, self._telemetry = Exporter(self._sources), GridTelemetry(grid.job.name)
        self._threads = ThreadPoolExecutor(MOST_RUNNERS, "runner")
        self._runners: dict[int, CellRunner | RemoteCellRunner] = {}
        self._running: dict[int, tuple[Claim, Future[None]]] = {}
        self._unclaimed = deque(grid.cells)
        self._claimed: deque[Claim] = deque()
        self._data: dict[int, Any] = {}
        self._elsewhere: set[str] = set()
        self._unwarned = threading.Lock()
        if grid.demand.cells:  # the first actors start while MLflow opens
            self._open(0, scaler.runners(grid.demand.cells)[0])

    def run(self, tracker: Tracker) -> None:
        """Returns when every cell has ended; the tracker may still be uploading."""
        started = time.monotonic()
        self._unclaimed = deque(cell for cell in self._unclaimed if not self._settle(cell, tracker))
        while left := len(self._unclaimed) + len(self._claimed) + len(self._running):
            tracker.raise_if_broken()
            self._assign(self._scaler.runners(left, len(self._running)), tracker)
            futures = [future for _, future in self._running.values()]
            if not futures:
                time.sleep(0.5)
            wait(futures, timeout=0.5, return_when=FIRST_COMPLETED)
            for number, (claim, future) in list(self._running.items()):
                if future.done():
                    del self._running[number]
                    self._conclude(number, claim, future.exception())
            if time.monotonic() - started > LONG_RUN_SECONDS and self._saves_models:
                self._exporter.start()
        self._close_runners()

    def interrupt(self) -> None:
        for runner in self._runners.values():
            runner.interrupt()

    def close(self) -> None:
        self.interrupt()
        self._threads.shutdown()
        self._close_runners()
        self._exporter.close()

    @property
    def _saves_models(self) -> bool:
        return self._grid.cells[0].config.tracking.save_model

    def _settle(self, cell: Cell, tracker: Tracker) -> bool:
        """End a cell that needs no runner."""
        if result := tracker.earlier_result(cell):
            self._display.end(cell.label, result, reused=result.status == "finished")
        elif cell.obstacle and (upload := tracker.claim(cell)):
            result = upload.end("not_applicable", cell.obstacle)
            self._display.end(cell.label, result)
        return result is not None

    def _assign(self, plan: list[Staffing], tracker: Tracker) -> None:
        # A busy runner keeps its number when the plan shrinks, and still gets its share of it.
        free = (number for number in count() if number not in self._running)
        numbers = sorted([*self._running, *islice(free, len(plan) - len(self._running))])
        for number, staffing in zip(numbers, plan, strict=True):
            if number in self._runners:
                self._runners[number].staff(staffing)
            if number not in self._running and (claim := self._next_claim(tracker)):
                runner = self._runners.get(number) or self._open(number, staffing)
                data = self._share(claim.upload.cell)
                future = self._threads.submit(self._train, runner, claim.upload, data)
                self._running[number] = claim, future
        # An idle runner gives its actors back: another cell, or another process, may need them.
        for number in self._runners.keys() - self._running.keys():
            self._runners.pop(number).close()

    def _next_claim(self, tracker: Tracker) -> Claim | None:
        if self._claimed:
            return self._claimed.popleft()
        for _ in range(len(self._unclaimed)):
            cell = self._unclaimed.popleft()
            if self._settle(cell, tracker):
                continue
            if not cell.obstacle and (upload := tracker.claim(cell)):
                return Claim(upload)
            self._unclaimed.append(cell)
            if cell.id not in self._elsewhere:
                self._elsewhere.add(cell.id)
                log.info("%s: another process is running it", cell.label)
        return None

    def _open(self, number: int, staffing: Staffing) -> CellRunner | RemoteCellRunner:
        kind = RemoteCellRunner if number else CellRunner
        self._runners[number] = runner = kind(number, staffing, self._sources, self._wait)
        return runner

    def _share(self, cell: Cell) -> Any:
        if id(cell.dataset) not in self._data:
            self._data[id(cell.dataset)] = ray.put(cell.dataset)
        return self._data[id(cell.dataset)]

    def _train(self, runner: CellRunner | RemoteCellRunner, upload: Upload, data: Any) -> None:
        cell, spool = upload.cell, upload.spool
        checkpoint = spool.rewind()
        self._display.start(cell.label, spool.round, cell.config.rounds)
        if spool.round == cell.config.rounds:
            return
        records = []
        for record, state in runner.run(cell.config, [data], checkpoint):
            if record.pop(NO_CUDA, False) and self._unwarned.acquire(blocking=False):
                log.warning(
                    "Client actors hold a share of a GPU but train on the CPU: torch finds no CUDA "
                    "device on their node."
                )
            records.append(record)
            if state is not None:
                upload.commit(records, state)
                records = []
            self._display.advance(cell.label, record["round"], record["metrics"])
            self._telemetry.count_round(record["metrics"])

    def _conclude(self, number: int, claim: Claim, error: BaseException | None) -> None:
        upload, cell = claim.upload, claim.upload.cell
        result: Result
        if isinstance(error, WorkerLost):
            if number:  # the loss may have been the server itself
                self._runners.pop(number).close()
            claim.losses = claim.losses + 1 if claim.lost_after == upload.spool.round else 1
            claim.lost_after = upload.spool.round
            if claim.losses < MOST_LOSSES_AT_ONE_ROUND:
                log.warning("%s: lost a worker (%s)", cell.label, error)
                self._telemetry.count_restart()
                self._claimed.append(claim)
                return
            error = CellError(f"workers keep dying after round {claim.lost_after}: {error}")
        if isinstance(error, CellError):
            result = upload.end("failed", str(error))
        elif error:
            raise error
        else:
            export = None
            if self._saves_models:
                export = self._exporter.export(cell.config, self._share(cell), upload.spool.model())
            result = upload.end("finished", model=export)
        self._display.end(cell.label, result)

    def _close_runners(self) -> None:
        while self._runners:
            self._runners.popitem()[1].close()
        self._scaler.release()
