"""Keeps a copy of a running cell's spool in MLflow, from which another machine can resume it."""

import logging
import tempfile
import time
from collections import deque
from math import inf
from pathlib import Path

from flray.tracking import schema
from flray.tracking.faults import Fault, fault_of
from flray.tracking.spool import PARTS, Spool, part_name, writing
from flray.tracking.store import Store

log = logging.getLogger(__name__)

MIRROR_SECONDS = 10
MIRROR_SHARE = 0.05  # of the time, at most, for a large checkpoint
MIRRORED_PARTS = f"{schema.MIRROR}/{PARTS}"


class Mirror:
    """Two packed spools in turn, so that an upload that breaks off leaves the other intact.

    The parts of their checkpoints lie beside them, and each is sent once.
    """

    def __init__(self, store: Store, spool: Spool, label: str) -> None:
        self._store, self._spool, self._label = store, spool, label
        self._round = self._count = 0
        self._due = 0.0
        self._needed: deque[set[str]] = deque(maxlen=2)

    def update(self, run_id: str) -> None:
        spool, round, start = self._spool, self._spool.round, time.monotonic()
        if not self._store.shares_artifacts or round <= self._round or start < self._due:
            return
        with tempfile.TemporaryDirectory(dir=spool.folder) as scratch, spool.keeping_parts():
            packed = Path(scratch, f"{'ab'[self._count % 2]}.zip")
            with writing(spool.folder):
                parts = spool.pack(packed, with_parts=False)
            there = _parts_in(self._store, run_id) if parts else {}
            # One of another size is left from an upload that broke off.
            new = [path for path in parts if there.get(path.name) != path.stat().st_size]
            uploads = [*((path, MIRRORED_PARTS) for path in new), (packed, schema.MIRROR)]
            if not all(self._send(run_id, *each) for each in uploads):
                self._due = inf
                return
        self._needed.append({path.name for path in parts})
        self._round, self._count = round, self._count + 1
        if len(self._needed) == 2:  # until then the other one may be an earlier process's
            for name in there.keys() - set().union(*self._needed):
                self._store.files(run_id).delete_artifacts(f"{MIRRORED_PARTS}/{name}")
        now = time.monotonic()
        self._due = now + max(MIRROR_SECONDS, (now - start) / MIRROR_SHARE)

    def _send(self, run_id: str, path: Path, folder: str) -> bool:
        try:
            self._store.files(run_id).log_artifact(str(path), folder)
        except Exception as error:
            if fault_of(error, self._store) is not Fault.TOO_LARGE:
                raise
            log.warning(
                "%s: MLflow refuses the checkpoint (%.1f MB) as too large, so the cell can "
                "resume on this machine only.",
                *(self._label, path.stat().st_size / 1e6),
            )
            return False
        return True


def restore_mirror(store: Store, run_id: str, spool: Spool) -> None:
    """Resume from MLflow's copy of the spool, where that is further on than this machine's."""
    files = store.files(run_id)
    listed = files.list_artifacts(schema.MIRROR)
    there = _parts_in(store, run_id) if any(each.is_dir for each in listed) else {}
    with tempfile.TemporaryDirectory() as scratch:

        def fetch(part: str) -> bytes:
            if (file := Path(part_name(part)).name) not in there:
                return b""
            if not (path := Path(scratch, MIRRORED_PARTS, file)).exists():
                path = Path(files.download_artifacts(f"{MIRRORED_PARTS}/{file}", scratch))
            return path.read_bytes()

        for mirror in (each for each in listed if not each.is_dir):
            spool.unpack(Path(files.download_artifacts(mirror.path, scratch)), fetch)


def _parts_in(store: Store, run_id: str) -> dict[str, int | None]:
    """The size of each by its file's name."""
    listed = store.files(run_id).list_artifacts(MIRRORED_PARTS)
    return {Path(each.path).name: each.file_size for each in listed}
