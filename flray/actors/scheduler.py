"""Gives each cell of a grid to a free cell runner, and again if it loses a worker."""

import logging
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

from flray.actors.cell_runner import CellRunner, RemoteCellRunner
from flray.actors.cell_training import CellTraining, ModelFiles
from flray.actors.forked_worker import ForkedWorker, can_fork
from flray.actors.scaling import Scaler
from flray.actors.session import Session
from flray.actors.telemetry import GridTelemetry
from flray.errors import CellError, WorkerLost
from flray.grid.breakdowns import Breakdowns
from flray.grid.cells import Cell, Grid
from flray.grid.display import Display
from flray.grid.pace import Pace
from flray.grid.plan import Allocation
from flray.grid.shared_prefix import shared_prefixes
from flray.results import Result
from flray.tracking.shared_rounds import SharedRounds
from flray.tracking.tracker import Tracker
from flray.tracking.upload import Upload

log = logging.getLogger(__name__)

MOST_LOSSES_AT_ONE_ROUND = 4
MOST_RUNNERS = 1024
POLL_SECONDS = 0.25
WORTH_RAY_SECONDS = 10  # of work left: Ray and a second runner take about half that to start


@dataclass(eq=False)
class Reservation:
    """A cell that this process has locked."""

    upload: Upload
    losses: int = 0
    lost_after: int = -1


class Scheduler:
    """Runs a grid's cells. On this machine it starts Ray only once the work needs it."""

    def __init__(self, grid: Grid, display: Display, ray: Session) -> None:
        self._grid, self._display, self._ray = grid, display, ray
        self._wanted, self._work = grid.cells[0].config.resources, grid.demand.work
        self._sources = grid.job.plugin_sources()
        self._needs_actors = False
        self._pace = Pace((cell.label, cell.config.rounds) for cell in grid.cells)
        self._training = CellTraining(grid, display, self._pace)
        self._threads = ThreadPoolExecutor(MOST_RUNNERS, "runner")
        self._runners: dict[int, CellRunner | RemoteCellRunner] = {}
        self._running: dict[int, tuple[Reservation, Future[ModelFiles]]] = {}
        self._unclaimed = deque(grid.cells)
        self._claimed: deque[Reservation] = deque()
        self._elsewhere: set[str] = set()
        self._breakdowns = Breakdowns()
        self._cleanup = ExitStack()
        # On a cluster the driver has no CPU of its own.
        self._driver_trains = ray.is_embedded and self._work.suits_driver
        self._forked: ForkedWorker | None = None
        if self._driver_trains and self._work.has_client_plugins:
            # A crash of a client's code must not take the driver with it.
            is_wanted = self._wanted.actors == "auto" and not self._work.needs_actors
            self._driver_trains = is_wanted and not self._work.may_call_ray and can_fork()
            if self._driver_trains:
                self._forked = ForkedWorker(cell.dataset for cell in grid.cells)
                self._cleanup.callback(self._forked.close)

    def warm_up(self, will_run: bool) -> None:
        """Call it first. If a cell `will_run`, it starts what that cannot do without."""
        if not (self._ray.is_embedded or self._ray.is_connected):
            self._ray.connect()
        self._scaler = Scaler(self._wanted, self._grid.demand, self._ray.is_connected)
        self._cleanup.callback(self._scaler.release)
        if self._ray.is_connected:
            self._training.telemetry = GridTelemetry(self._grid.job.name)
        if will_run and (cells := self._grid.demand.cells):
            if not (self._ray.is_connected or self._can_begin_alone(self._scaler.runners(cells))):
                self._connect()
            if self._ray.is_connected:
                self._open(0, self._plan(cells)[0])

    def run(self, tracker: Tracker) -> None:
        """Returns when every cell has ended; the tracker may still be uploading."""
        for prefix in shared_prefixes(self._grid.cells):
            shared = SharedRounds(
                prefix, Path(self._cleanup.enter_context(tracker.scratch_folder()))
            )
            self._training.shared |= dict.fromkeys(prefix.forks, shared)
        self._unclaimed = deque(
            cell for cell in self._unclaimed if not self._end_without_running(cell, tracker)
        )
        while left := self._cells_left():
            tracker.raise_if_broken()
            plan = self._plan(left)
            if self._ray.is_connected:
                self._assign(plan, tracker)
            else:
                self._begin_alone(plan, tracker)
            futures = [future for _, future in self._running.values()]
            if not futures:
                time.sleep(POLL_SECONDS)
            wait(futures, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED)
            for number, (claim, future) in list(self._running.items()):
                if future.done():
                    del self._running[number]
                    self._conclude(number, claim, future)
            if seconds := self._pace.seconds_left(len(plan)):
                self._display.forecast(seconds)
        for number in list(self._runners):
            self._retire(number)
        self._scaler.release()

    def interrupt(self) -> None:
        for runner in self._runners.values():
            runner.interrupt()
        if self._forked:
            self._forked.close()

    def close(self) -> None:
        self.interrupt()
        self._threads.shutdown()
        while self._runners:
            self._runners.popitem()[1].close()
        self._cleanup.close()

    def _plan(self, cells_left: int) -> list[Allocation]:
        """On this machine, runners that train get no actors until those would repay their start."""
        plan = self._scaler.runners(cells_left, len(self._running))
        if not (self._needs_actors or self._can_do_without_actors(plan)):
            self._needs_actors = True
            self._ray.close_idle_runners()
        return plan if self._needs_actors else [replace(each, actors=1) for each in plan]

    def _can_do_without_actors(self, plan: list[Allocation]) -> bool:
        if not (self._ray.is_embedded and plan[0].trains):
            return False
        is_estimated = self._pace.seconds_left(1) is None and not self._work.is_unknown
        return plan[0].actors == 1 or not (is_estimated or self._proves_long())

    def _proves_long(self) -> bool:
        seconds = self._pace.seconds_left(1) or 5 * self._pace.longest_round_so_far()
        return seconds > WORTH_RAY_SECONDS

    def _can_begin_alone(self, plan: list[Allocation]) -> bool:
        """Whether the driver can train before Ray is up."""
        is_chosen = self._wanted.parallel_cells == "auto" or len(plan) == 1
        return plan[0].trains and self._driver_trains and is_chosen and not self._work.may_call_ray

    def _begin_alone(self, plan: list[Allocation], tracker: Tracker) -> None:
        """Trains in the driver at once, and starts Ray for actors or if the grid proves long."""
        if not self._can_begin_alone(plan):
            self._connect()
            return
        alone = replace(plan[0], actors=1, threads=sum(each.threads for each in plan))
        runner = self._runners.get(0) or self._open(0, alone)
        assert isinstance(runner, CellRunner)
        is_due = plan[0].actors > 1 or (len(plan) > 1 and self._proves_long())
        # A plugin must not see the variables under which Ray starts, such as another HOME.
        if is_due and (plan[0].actors > 1 or self._work.has_plugins):
            runner.ray_is_up.clear()
        self._assign([alone], tracker)
        is_exposed = self._work.has_plugins and self._running and not runner.is_waiting
        if (is_due or not runner.ray_is_up.is_set()) and not is_exposed:
            self._connect()
            runner.allocate(self._plan(max(self._cells_left(), 1))[0])
            runner.ray_is_up.set()

    def _cells_left(self) -> int:
        return len(self._unclaimed) + len(self._claimed) + len(self._running)

    def _connect(self) -> None:
        with self._display.paused():  # Ray's first lines would tear the bars
            self._ray.connect()
        self._scaler.connect()
        self._training.telemetry = GridTelemetry(self._grid.job.name)

    def _end_without_running(self, cell: Cell, tracker: Tracker) -> bool:
        """Ends a cell that needs no runner, and returns whether this was one."""
        if result := tracker.earlier_result(cell):
            self._end(cell, result, reused=result.status == "finished")
        elif cell.incompatibility and (upload := tracker.claim(cell)):
            self._end(cell, result := upload.end("not_applicable", cell.incompatibility))
        elif (error := self._breakdowns.foreseen(cell)) and (upload := tracker.claim(cell)):
            self._end(cell, result := upload.end("failed", error))
        return result is not None

    def _end(self, cell: Cell, result: Result, reused: bool = False) -> None:
        if shared := self._training.shared.get(cell.id):
            shared.leave(cell)
        if result.status == "finished":
            self._breakdowns.note_finished(cell)
        self._pace.end(cell.label)
        self._display.end(cell.label, result, reused)

    def _assign(self, plan: list[Allocation], tracker: Tracker) -> None:
        # A busy runner keeps its number when the plan shrinks, and still gets its share of it.
        free = (number for number in count() if number not in self._running)
        numbers = sorted([*self._running, *islice(free, len(plan) - len(self._running))])
        starting = set()
        for number, allocation in zip(numbers, plan, strict=True):
            if number in self._runners:
                self._runners[number].allocate(allocation)
            if number in self._running or not (self._claimed or self._unclaimed):
                continue
            # A runner that needs a CPU may be long in coming, and a cell must not wait for it.
            if number and allocation.trains and self._wanted.parallel_cells == "auto":
                runner = self._runners.get(number) or self._open(number, allocation)
                if not runner.is_ready():
                    starting.add(number)
                    continue
            if claim := self._next_claim(tracker):
                runner = self._runners.get(number) or self._open(number, allocation)
                self._running[number] = (
                    claim,
                    self._threads.submit(self._training.train, runner, claim.upload),
                )
            elif number and allocation.trains:
                starting.add(number)  # other processes have the rest, and may yet drop them
        for number in self._runners.keys() - self._running.keys() - starting:
            self._retire(number)

    def _retire(self, number: int) -> None:
        """An idle runner gives its CPUs back, if another cell or another job may need them."""
        runner = self._runners.pop(number)
        if isinstance(runner, RemoteCellRunner) and not self._needs_actors:
            self._ray.idle_runners[number] = runner
        else:
            runner.close()

    def _next_claim(self, tracker: Tracker) -> Reservation | None:
        if self._claimed:
            return self._claimed.popleft()
        held_up: list[Cell] = []
        try:
            return self._claim_first(tracker, held_up)
        finally:  # they keep their turn
            self._unclaimed.extendleft(reversed(held_up))

    def _claim_first(self, tracker: Tracker, held_up: list[Cell]) -> Reservation | None:
        for _ in range(len(self._unclaimed)):
            cell = self._unclaimed.popleft()
            shared = self._training.shared.get(cell.id)
            if (shared and shared.holds_up(cell)) or tracker.holds_up(cell):
                held_up.append(cell)
                continue
            if self._end_without_running(cell, tracker):
                continue
            if not cell.incompatibility and (upload := tracker.claim(cell)):
                if shared:
                    shared.enlist(cell)
                return Reservation(upload)
            self._unclaimed.append(cell)
            if cell.id not in self._elsewhere:
                self._elsewhere.add(cell.id)
                log.info("%s: another process is running it", cell.label)
        return None

    def _open(self, number: int, allocation: Allocation) -> CellRunner | RemoteCellRunner:
        runner: CellRunner | RemoteCellRunner
        sources, wait = self._sources, self._wanted.wait
        if not number:
            allocation = replace(allocation, trains=allocation.trains and self._driver_trains)
            runner = CellRunner(number, allocation, sources, wait, self._forked)
        elif (idle := self._ray.idle_runners.pop(number, None)) and idle.sources == sources:
            (runner := idle).allocate(allocation)
        else:
            if idle:
                idle.close()
            runner = RemoteCellRunner(number, allocation, sources, wait)
        self._runners[number] = runner
        return runner

    def _conclude(self, number: int, claim: Reservation, future: Future[ModelFiles]) -> None:
        upload, cell, error = claim.upload, claim.upload.cell, future.exception()
        result: Result
        if isinstance(error, WorkerLost):
            if not number and self._forked and not self._forked.is_alive():
                self._forked, self._driver_trains = None, False  # Ray's actors take its place
                self._runners.pop(number).close()
            elif number:  # the loss may have been the server itself
                self._runners.pop(number).close()
            claim.losses = claim.losses + 1 if claim.lost_after == upload.spool.round else 1
            claim.lost_after = upload.spool.round
            if claim.losses < MOST_LOSSES_AT_ONE_ROUND:
                log.warning("%s: lost a worker (%s)", cell.label, error)
                if self._training.telemetry:
                    self._training.telemetry.count_restart()
                self._claimed.append(claim)
                return
            error = CellError(f"workers keep dying after round {claim.lost_after}: {error}")
        if isinstance(error, CellError):
            result = upload.end("failed", str(error))
            self._breakdowns.note_failed(cell, str(error))
        elif error:
            raise error
        else:
            result = upload.end("finished", model=future.result())
        self._end(cell, result)
        if error:
            log.warning("The full error is in %s", upload.error_file)
