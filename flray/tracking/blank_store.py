"""Makes an empty MLflow store in another process, while this one imports torch.

MLflow takes seconds to build its tables. The other process writes no file, so bad input leaves
nothing behind.
"""

import gc
import os
import sqlite3
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_makers: list[subprocess.Popen[bytes]] = []


@contextmanager
def made_meanwhile() -> Iterator[None]:
    # -P: a module of the user's must not stand in for one of Python's.
    command = [sys.executable, "-P", __file__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as maker:
        _makers.append(maker)
        try:
            yield
        finally:
            _makers.remove(maker)
            maker.kill()


def put_at(path: Path) -> None:
    """Saves the store that is being made, unless one exists. The caller holds the home's lock."""
    from flray.tracking.spool import write_atomically  # it imports torch

    if _makers and not path.exists():
        content = _makers[0].communicate()[0]
        if not _makers[0].returncode:
            write_atomically(path, content)


def main() -> None:
    gc.disable()
    from mlflow import MlflowClient

    name = f"file:{uuid.uuid4()}?mode=memory&cache=shared"
    database = sqlite3.connect(name, uri=True)
    MlflowClient(f"sqlite:///{name}&uri=true").search_experiments(max_results=1)
    sys.stdout.buffer.write(database.serialize())
    sys.stdout.flush()
    os._exit(0)  # at once, since the run waits


if __name__ == "__main__":
    main()
