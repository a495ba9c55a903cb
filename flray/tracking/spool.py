"""Keeps a running cell's finished rounds and its last two checkpoints on the local disk."""

import logging
import os
import secrets
import shutil
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import from_json, to_json

from flray.errors import StorageError
from flray.grid.lineage import RoundEntry
from flray.privacy.secret import KEY_BYTES
from flray.simulation.record import UPDATES
from flray.state import checkpoint
from flray.state.base import State
from flray.tracking import schema

log = logging.getLogger(__name__)

KEPT_CHECKPOINTS = 2
PARTS = "parts"
PACKED_CHECKPOINT = "checkpoint.safetensors"


@contextmanager
def writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write to {place}: {error.strerror or error}. Nothing stored was harmed: make "
            "room, and run the same command again."
        ) from None


def write_atomically(path: Path, content: bytes | memoryview) -> None:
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


def part_name(part: str) -> str:
    """The path of a checkpoint's part, both in a spool and in a packed one."""
    return f"{PARTS}/{part}.safetensors"


class Spool:
    """A cell's local folder. Readers see a round only once a checkpoint covers it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.round = 0
        self._journal = folder / "rounds.jsonl"
        self._ends = [0]  # where each committed round ends in the journal
        self._needs: dict[int, list[str]] = {}  # the parts of the checkpoints that are kept
        self._keeps_parts = False
        self._lock = threading.Lock()

    def rewind(self) -> bytes | None:
        """Go back to the newest intact checkpoint, and return it with all its parts."""
        with self._lock, writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._journal.touch()
            ends, content, self.round = self._intact_ends(), None, 0
            for path in self._checkpoints():
                try:
                    candidate = self.with_parts(path.read_bytes())
                    if (round := checkpoint.loads(candidate)["round"]) < len(ends):
                        content, self.round = candidate, round
                        break
                except checkpoint.DamagedCheckpoint:
                    pass
                log.warning("The checkpoint %s is damaged; going back to the one before.", path)
                path.unlink()
            self._ends = ends[: self.round + 1]
            self._needs = {self.round: checkpoint.split(content).needs} if content else {}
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
            needs = self._write(round, state)
            with self._lock:
                for line in lines:
                    self._ends.append(self._ends[-1] + len(line))
                self.round, self._needs[round] = round, needs
                self._remove_outdated()

    def with_parts(self, state: bytes, but_for: "Spool | None" = None) -> bytes:
        """This checkpoint with every part that it needs, but for those that another spool has."""
        main, needs, _ = checkpoint.split(state)
        theirs = set(but_for._needs.get(but_for.round, ())) if but_for else set()
        paths = (self.folder / part_name(part) for part in needs if part not in theirs)
        parts = [path.read_bytes() for path in paths if path.exists()]
        return b"".join([main, *parts]) if needs else state

    @contextmanager
    def keeping_parts(self) -> Iterator[None]:
        """No part is deleted meanwhile, so that another thread can read those that `pack` names."""
        self._keeps_parts = True
        try:
            yield
        finally:
            self._keeps_parts = False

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

    def models(self, are_personal: bool) -> State:
        """What it takes of the newest state to save the global model, and any personal ones."""
        content = self._checkpoint_path(self.round).read_bytes()
        if not are_personal:
            return State(self.round, checkpoint.loads_main(content)["model"])
        state = State.from_tree(checkpoint.loads(self.with_parts(content)))
        return State(state.round, state.model, algorithm=state.algorithm, clients=state.clients)

    def pack(self, target: Path, with_parts: bool = True) -> list[Path]:
        """The journal and the newest checkpoint in one file, from which `unpack` resumes.

        Returns the files of that checkpoint's parts.
        """
        with self._lock:
            state, end = self._checkpoint_path(self.round).open("rb"), self._ends[-1]
            names = list(map(part_name, self._needs[self.round]))
        with state, self._journal.open("rb") as journal, zipfile.ZipFile(target, "w") as archive:
            archive.writestr(PACKED_CHECKPOINT, state.read())
            archive.writestr(self._journal.name, journal.read(end), zipfile.ZIP_DEFLATED, 1)
            for name in names if with_parts else ():
                archive.write(self.folder / name, name)
        return [self.folder / name for name in names]

    def unpack(self, packed: Path, fetch: Callable[[str], bytes] = lambda _: b"") -> None:
        """Take over a packed spool, if it is intact and further on than this one.

        `fetch` gives a part that was not packed, or no bytes if that is lost.
        """
        try:
            with zipfile.ZipFile(packed) as archive:
                main, journal = archive.read(PACKED_CHECKPOINT), archive.read(self._journal.name)
                round, inside = checkpoint.loads_main(main)["round"], set(archive.namelist())
                self.rewind()
                if round <= self.round:
                    return
                parts = (
                    archive.read(part_name(part)) if part_name(part) in inside else fetch(part)
                    for part in checkpoint.split(main).needs
                )
                checkpoint.loads(state := b"".join([main, *parts]))
        except (zipfile.BadZipFile, checkpoint.DamagedCheckpoint):
            return
        with writing(self.folder):
            write_atomically(self._journal, journal)
            self._write(round, state)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _write(self, round: int, state: bytes) -> list[str]:
        """The parts first, so that no checkpoint lacks one. Returns those that it needs."""
        main, needs, parts = checkpoint.split(state)
        for part, content in parts.items():
            (self.folder / PARTS).mkdir(exist_ok=True)
            write_atomically(self.folder / part_name(part), content)
        write_atomically(self._checkpoint_path(round), main)
        return needs

    def _remove_outdated(self) -> None:
        for old in self._checkpoints()[KEPT_CHECKPOINTS:]:
            old.unlink()
        self._needs = dict(sorted(self._needs.items())[-KEPT_CHECKPOINTS:])
        needed = set().union(*self._needs.values())
        for path in () if self._keeps_parts else list(self.folder.glob(part_name("*"))):
            if path.stem not in needed:
                path.unlink()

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
