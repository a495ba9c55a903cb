"""Has a shared prefix trained by the first of its cells, and hands its rounds to the others."""

import logging
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from flray.config.schema import Config
from flray.errors import CellError
from flray.grid.cells import Cell
from flray.grid.lineage import RoundEntry
from flray.grid.shared_prefix import SharedPrefix
from flray.simulation.loop import Progress
from flray.tracking.spool import Spool, write_atomically, writing
from flray.tracking.upload import Upload

log = logging.getLogger(__name__)

RunUntil = Callable[[Config, bytes | None, int], Iterator[Progress]]
"""Runs a config from a checkpoint up to a round."""


class SharedRounds:
    """It lasts as long as this process: a cell keeps its own copy of what it has been handed."""

    def __init__(self, prefix: SharedPrefix, folder: Path) -> None:
        self._prefix, self._spool = prefix, Spool(folder)
        self._round = 0
        self._waiting = dict(prefix.forks)
        self._trainer: str | None = None
        self._is_broken = False

    def holds_up(self, cell: Cell) -> bool:
        """Whether another cell is training rounds that this one needs."""
        return self._trainer not in (None, cell.id) and self._prefix.forks[cell.id] > self._round

    def enlist(self, cell: Cell) -> None:
        """For a cell that is about to run. It extends the prefix, if that serves another."""
        in_need = {id for id, fork in self._waiting.items() if fork > self._round}
        if cell.id in in_need and len(in_need) > 1 and not self._is_broken:
            self._trainer = cell.id

    def leave(self, cell: Cell) -> None:
        """For a cell that has ended."""
        self._waiting.pop(cell.id, None)
        self._step_down(cell)
        if not self._waiting:
            self._spool.remove()

    def catch_up(self, upload: Upload) -> bool:
        """Whether the cell has gained rounds."""
        forks = set(self._prefix.forks.values())
        round = min(self._prefix.forks[upload.cell.id], self._round)
        if self._trainer != upload.cell.id:  # another may be writing the checkpoints between forks
            round = max((fork for fork in forks if fork <= round), default=0)
        if gains := round > upload.spool.round:
            state = self._fork(round).read_bytes() if round in forks else self._spool.rewind()
            assert state
            self._hand_over(upload, round, state)
        return gains

    def train(self, upload: Upload, run: RunUntil) -> Iterator[RoundEntry]:
        """Up to the cell's fork, if it is enlisted and no further on than the shared prefix."""
        cell, forks = upload.cell, self._prefix.forks
        try:
            while self._trainer == cell.id and upload.spool.round == self._round < forks[cell.id]:
                until = min(fork for fork in forks.values() if fork > self._round)
                yield from self._segment(upload, run, until)
        except CellError as error:
            # It may be another cell's attack that raised. If not, each cell will meet it itself.
            log.debug("%s: goes on alone: %s", cell.label, error)
            self._is_broken = True
        self._step_down(cell)

    def _segment(self, upload: Upload, run: RunUntil, until: int) -> Iterator[RoundEntry]:
        records = []
        for record, state in run(self._prefix.config, self._spool.rewind(), until):
            yield record
            records.append(record)
            if state is not None:
                self._spool.commit(records, state)
                if record["round"] == until:
                    with writing(self._spool.folder):
                        write_atomically(self._fork(until), self._spool.with_parts(state))
                self._round, records = record["round"], []
                self._hand_over(upload, self._round, self._spool.with_parts(state, upload.spool))

    def _hand_over(self, upload: Upload, round: int, state: bytes) -> None:
        cell, done = upload.cell, upload.spool.round
        shared = islice(self._spool.records(after=done), round - done)
        records = [self._prefix.record_for(cell, record) for record in shared]
        for saved, path in self._spool.saved_updates().items():
            if done < saved <= round:
                upload.spool.keep_updates(saved, path.read_bytes())
        upload.commit(records, self._prefix.checkpoint_for(cell, state))

    def _step_down(self, cell: Cell) -> None:
        if self._trainer == cell.id:
            self._trainer = None

    def _fork(self, round: int) -> Path:
        return self._spool.folder / f"fork-{round}.safetensors"
