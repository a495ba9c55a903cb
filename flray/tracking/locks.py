"""Tells processes that share FLRAY_HOME which of them runs a cell, and how it ended."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from flray.grid.cells import Cell
from flray.results import Result
from flray.tracking.spool import write_atomically, writing


class Locks:
    """File locks, named by a cell's or a grid's id. A lock ends with its process."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._started = folder, time.time()
        self._held: dict[str, FileLock] = {}

    def acquire(self, name: str) -> bool:
        lock = FileLock(self._folder / f"{name}.lock", blocking=False, thread_local=False)
        with writing(self._folder):
            try:
                lock.acquire()
            except Timeout:
                return False
            (self._folder / f"{name}.owned").touch()
        self._held[name] = lock
        return True

    def release(self, name: str) -> None:
        self._held.pop(name).release()

    def release_all(self) -> None:
        for lock in list(self._held.values()):
            lock.release()

    def was_ever_held(self, name: str) -> bool:
        """Whether any process with this home has ever held the lock."""
        return (self._folder / f"{name}.owned").exists()

    def announce(self, cell: Cell, result: Result) -> None:
        note = json.dumps({"time": time.time(), "result": asdict(result)})
        with writing(self._folder):
            write_atomically(self._folder / f"{cell.id}.json", note.encode())

    def announced(self, cell: Cell) -> Result | None:
        """A result announced since this process started. An older one's run may be deleted."""
        with suppress(FileNotFoundError):
            note = json.loads((self._folder / f"{cell.id}.json").read_text())
            if note["time"] > self._started:
                own = {"cell": cell.coordinates, "scorecard": cell.config.task.scorecard}
                return Result(**note["result"] | own)
        return None
