"""Keeps a running cell's finished rounds and its last two checkpoints on the local disk."""

import logging
import os
import secrets
import shutil
import threading
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic_core import from_json, to_json

from flray.errors import StorageError
from flray.grid.lineage import RoundEntry
from flray.privacy.secret import KEY_BYTES
from flray.simulation.record import UPDATES
from flray.state import checkpoint
from flray.tracking import schema

log = logging.getLogger(__name__)

KEPT_CHECKPOINTS = 2


@contextmanager
def writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write to {place}: {error.strerror or error}. Nothing stored was harmed: make "
            "room, and run the same command again."
        ) from None


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def updates_name(round: int) -> str:
    """The path of a round's saved updates, both in a spool and among a run's artifacts."""
    return f"{schema.UPDATES}/round-{round}.safetensors"


class Spool:
    """A cell's local folder. Readers see a round only once a checkpoint covers it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.round = 0
        self._journal = folder / "rounds.jsonl"
        self._ends = [0]  # where each committed round ends in the journal
        self._lock = threading.Lock()

    def rewind(self) -> bytes | None:
        """Go back to the newest intact checkpoint, and return it."""
        with self._lock, writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._journal.touch()
            ends, content, self.round = self._intact_ends(), None, 0
            for path in self._checkpoints():
                try:
                    candidate = path.read_bytes()
                    if (round := checkpoint.loads(candidate)["round"]) < len(ends):
                        content, self.round = candidate, round
                        break
                except checkpoint.DamagedCheckpoint:
                    pass
                log.warning("The checkpoint %s is damaged; going back to the one before.", path)
                path.unlink()
            self._ends = ends[: self.round + 1]
            os.truncate(self._journal, self._ends[-1])
            return content

    def commit(self, records: list[RoundEntry], state: bytes) -> None:
        for record in records:
            if UPDATES in record:
                self.keep_updates(record["round"], record.pop(UPDATES))
        # Several times as fast as `json`, which would take as long as a short round.
        lines = [to_json(record, inf_nan_mode="constants") + b"\n" for record in records]
        round = records[-1]["round"]
        with writing(self.folder):
            with self._journal.open("ab") as journal:
                journal.writelines(lines)
                journal.flush()
                os.fsync(journal.fileno())
            write_atomically(self._checkpoint_path(round), state)
            with self._lock:
                for line in lines:
                    self._ends.append(self._ends[-1] + len(line))
                self.round = round
                for old in self._checkpoints()[KEPT_CHECKPOINTS:]:
                    old.unlink()

    def keep_updates(self, round: int, content: bytes) -> Path:
        path = self.folder / updates_name(round)
        with writing(self.folder):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        return path

    def saved_updates(self) -> dict[int, Path]:
        paths = self.folder.glob(f"{schema.UPDATES}/*.safetensors")
        return {int(path.stem.rpartition("-")[2]): path for path in paths}

    def key(self) -> bytes:
        """The key of the cell's secret noise. It is never uploaded, and goes with the spool."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            path = self.folder / "noise.key"
            path.touch(0o600)
            if len(path.read_bytes()) != KEY_BYTES:
                path.write_bytes(secrets.token_bytes(KEY_BYTES))
            return path.read_bytes()

    def records(self, after: int = 0) -> Iterator[RoundEntry]:
        return self.records_of(range(after + 1, self.round + 1))

    def records_of(self, rounds: Sequence[int]) -> Iterator[RoundEntry]:
        with self._lock:
            starts = [self._ends[round - 1] for round in rounds if round < len(self._ends)]
        if starts:
            with self._journal.open("rb") as journal:
                for start in starts:
                    journal.seek(start)
                    yield from_json(journal.readline())

    def model(self) -> np.ndarray:
        return checkpoint.loads(self._checkpoint_path(self.round).read_bytes())["model"]

    def pack(self, target: Path) -> None:
        """The journal and the newest checkpoint in one file, from which `unpack` resumes."""
        with self._lock:
            state, end = self._checkpoint_path(self.round).open("rb"), self._ends[-1]
        with state, self._journal.open("rb") as journal, zipfile.ZipFile(target, "w") as archive:
            archive.writestr("checkpoint.safetensors", state.read())
            archive.writestr(self._journal.name, journal.read(end), zipfile.ZIP_DEFLATED, 1)

    def unpack(self, packed: Path) -> None:
        """Take over a packed spool, if it is intact and further on than this one."""
        try:
            with zipfile.ZipFile(packed) as archive:
                state = archive.read("checkpoint.safetensors")
                journal = archive.read(self._journal.name)
            round = checkpoint.loads(state)["round"]
        except (zipfile.BadZipFile, checkpoint.DamagedCheckpoint):
            return
        self.rewind()
        if round > self.round:
            with writing(self.folder):
                write_atomically(self._journal, journal)
                write_atomically(self._checkpoint_path(round), state)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _checkpoint_path(self, round: int) -> Path:
        return self.folder / f"checkpoint-{round:07}.safetensors"

    def _checkpoints(self) -> list[Path]:
        return sorted(self.folder.glob("checkpoint-*.safetensors"), reverse=True)

    def _intact_ends(self) -> list[int]:
        ends = [0]
        with self._journal.open("rb") as journal:
            for line in journal:
                try:
                    if not line.endswith(b"\n") or from_json(line)["round"] != len(ends):
                        break
                except (ValueError, KeyError):
                    break
                ends.append(ends[-1] + len(line))
        return ends
