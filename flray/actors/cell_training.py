"""Takes a cell from its checkpoint to its last round on a runner, and passes each round on."""

import logging
import threading
from collections.abc import Iterator

from flray.actors.cell_runner import NO_CUDA, CellRunner, RemoteCellRunner
from flray.actors.pool import SharedValue
from flray.actors.telemetry import GridTelemetry
from flray.config.schema import Config
from flray.grid.cells import Cell, Grid
from flray.grid.display import Display
from flray.grid.lineage import RoundEntry
from flray.grid.pace import Pace
from flray.simulation.loop import Progress
from flray.tracking.shared_rounds import SharedRounds
from flray.tracking.upload import Upload

log = logging.getLogger(__name__)

ModelFiles = dict[str, bytes] | None


class CellTraining:
    """Serves all cells of a grid, each in its runner's thread."""

    def __init__(self, grid: Grid, display: Display, pace: Pace) -> None:
        self._display, self._pace = display, pace
        self._data = {id(cell.dataset): SharedValue(cell.dataset) for cell in grid.cells}
        self._unwarned = threading.Lock()
        self.shared: dict[str, SharedRounds] = {}
        """The first rounds that a cell has in common with others, by its id."""
        self.telemetry: GridTelemetry | None = None

    def train(self, runner: CellRunner | RemoteCellRunner, upload: Upload) -> ModelFiles:
        cell, spool = upload.cell, upload.spool
        config, data = cell.config, self._data[id(cell.dataset)]
        if config.mechanism:
            config = config.model_copy(update={"privacy": config.mechanism.with_key(spool.key())})

        def run(config: Config, checkpoint: bytes | None, until: int) -> Iterator[Progress]:
            for progress in runner.run(config, data, checkpoint, until):
                if progress.record.pop(NO_CUDA, False) and self._unwarned.acquire(blocking=False):
                    log.warning(
                        "Client actors hold a share of a GPU but train on the CPU: torch finds no "
                        "CUDA device on their node that it can use."
                    )
                yield progress

        checkpoint = spool.rewind()
        how = "going on from its shorter run" if upload.continues else "resuming"
        if shared := self.shared.get(cell.id):
            how = "leaving the rounds that it shares" if shared.catch_up(upload) else how
            self._begin(upload, how)
            for record in shared.train(upload, run):
                self._count(cell, record)
            checkpoint, how = spool.rewind(), ""
        self._begin(upload, how)
        records = []
        is_done = spool.round >= config.rounds
        for record, state in () if is_done else run(config, checkpoint, config.rounds):
            records.append(record)
            if state is not None:
                upload.commit(records, state)
                records = []
            self._count(cell, record)
        if not config.tracking.save_model:
            return None
        return runner.export(config, data, spool.models(config.algorithm.is_personal))

    def _begin(self, upload: Upload, how: str) -> None:
        cell, done = upload.cell, upload.spool.round
        self._display.start(cell.label, done, cell.config.rounds, how)
        self._pace.start(cell.label, cell.config.rounds - done)

    def _count(self, cell: Cell, record: RoundEntry) -> None:
        self._display.advance(cell.label, record["round"], record["metrics"])
        self._pace.advance(cell.label, record["metrics"]["seconds/round"])
        if self.telemetry:
            self.telemetry.count_round(record["metrics"])
