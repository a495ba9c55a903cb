"""The background thread that sends results to MLflow, and retries while MLflow is down."""

import logging
import threading
import time
from collections.abc import Callable

from flray.errors import StorageError
from flray.results import Result
from flray.tracking.addresses import without_password
from flray.tracking.connection import with_credentials
from flray.tracking.faults import explained, is_outage
from flray.tracking.store import Store
from flray.tracking.upload import Upload

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.25
RETRY_SECONDS = 2


class Uploader:
    def __init__(self, store: Store, on_uploaded: Callable[[Upload, Result], None]) -> None:
        self._store, self._on_uploaded = store, on_uploaded
        self._uploads: list[Upload] = []
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._down_since: float | None = None
        self._thread = threading.Thread(target=self._work, name="uploader", daemon=True)
        self._thread.start()

    def add(self, upload: Upload) -> None:
        self._uploads.append(upload)

    @property
    def is_down(self) -> bool:
        return self._down_since is not None

    def raise_if_broken(self) -> None:
        if self._error:
            raise self._error

    def drain(self, patience: float) -> None:
        """Wait until all is uploaded, or MLflow has been down for `patience` seconds more."""
        start = time.monotonic()
        while self._uploads:
            self.raise_if_broken()
            if self._down_since and time.monotonic() - max(self._down_since, start) > patience:
                raise StorageError(
                    f"MLflow at {without_password(self._store.uri)} is still down. The results "
                    f"are safe in {self._store.home}: run the same command again to send them."
                )
            time.sleep(0.05)
        self.stop()

    def stop(self, patience: float | None = None) -> list[Upload]:
        """Stops the thread, and returns the uploads that are unfinished."""
        self._stop.set()
        self._thread.join(patience)
        return list(self._uploads)

    def _work(self) -> None:
        while not self._stop.wait(RETRY_SECONDS if self._down_since else PAUSE_SECONDS):
            try:
                with with_credentials(self._store.uri, self._store.home):
                    self._visit_all()
            except Exception as error:
                if not is_outage(error, self._store):
                    self._error = explained(error, self._store)
                    return
                if not self._down_since:
                    log.warning("MLflow does not answer. Training goes on; results follow later.")
                    self._down_since = time.monotonic()
            else:
                if self._down_since:
                    log.info("MLflow answers again.")
                    self._down_since = None

    def _visit_all(self) -> None:
        """Sends all metrics, then files for a while, so that a backlog keeps the curves live."""
        for upload in list(self._uploads):
            if not self._stop.is_set():
                upload.send_progress()
        deadline = time.monotonic() + RETRY_SECONDS
        for upload in list(self._uploads):
            if self._stop.is_set() or time.monotonic() > deadline:
                return
            if result := upload.send_files():
                self._on_uploaded(upload, result)
                self._uploads.remove(upload)
