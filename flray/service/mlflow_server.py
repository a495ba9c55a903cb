"""An MLflow server on the store that embedded runs use."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flray.errors import InputError
from flray.home import make_private
from flray.service.processes import LOOPBACK, Daemon, answers
from flray.tracking.store import (
    artifact_root,
    embedded_uri,
    is_server,
    open_store,
    quiet_mlflow,
    tracking_uri,
)


def local_uri(home: Path) -> str:
    """If MLFLOW_TRACKING_URI names a server, that is most likely the one about to start."""
    uri = tracking_uri(home)
    return embedded_uri(home) if is_server(uri) else uri


@contextmanager
def mlflow_server(home: Path, port: int) -> Iterator[Daemon]:
    """Yields it once it answers."""
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers=1"]
    command += [f"--host={LOOPBACK}", f"--port={port}"]
    # Plain files, not proxied: an embedded run could not add to an experiment with proxied
    # artifacts, and every client of a server on loopback shares its disk.
    command += ["--no-serve-artifacts", f"--default-artifact-root={artifact_root(home)}"]
    env = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    env |= {
        "MLFLOW_BACKEND_STORE_URI": local_uri(home),  # a command line would show its password
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    try:
        make_private(home)
    except OSError as error:
        raise InputError(f"cannot write to {home}: {error.strerror}.", "FLRAY_HOME") from None
    with quiet_mlflow():  # the server would migrate any store, and not notice that it has moved
        open_store(home, local_uri(home))
    with Daemon("MLflow", command, env) as server:
        server.wait_until(lambda: answers(f"http://{LOOPBACK}:{port}/health"))
        yield server
