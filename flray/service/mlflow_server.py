"""An MLflow server on the store that embedded runs use, for those who have the user's token."""

import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from flray.errors import InputError
from flray.home import make_private
from flray.service.processes import Daemon, answers
from flray.service.ray_head import ensure_token
from flray.tracking import login
from flray.tracking.addresses import is_server
from flray.tracking.connection import ARTIFACT_ROOT, artifact_root, embedded_uri
from flray.tracking.store import open_store, quiet_mlflow, tracking_uri
from flray.tracking.views import SERVED_AT


class MlflowServer(Daemon):
    def __init__(self, home: Path, listener: socket.socket) -> None:
        self._port, nonce = listener.getsockname()[1], secrets.token_hex(16)
        self._secret = login.secret_of(self._port, nonce)
        self.url = f"http://{login.LOOPBACK}:{self._port}"
        script = str(files("flray.tracking") / "server.py")
        # Otherwise plain files: an embedded run could not add to an experiment with proxied
        # artifacts, and every client of a server on loopback shares its disk.
        is_proxied = bool(os.environ.get("MLFLOW_ARTIFACTS_DESTINATION"))
        env = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
        env |= {  # every user can read a command line
            "FLRAY_SERVER_SECRET": self._secret,
            "MLFLOW_BACKEND_STORE_URI": local_uri(home),
            ARTIFACT_ROOT: "mlflow-artifacts:/" if is_proxied else artifact_root(home),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        command = [sys.executable, "-P", script, str(listener.fileno()), nonce]
        super().__init__("MLflow", command, env, [listener.fileno()])

    def link(self, page: str = "") -> str:
        """It holds the secret, so it is for the user's eyes and for no log."""
        return login.login_link(self._port, self._secret, page)


def local_uri(home: Path) -> str:
    """If MLFLOW_TRACKING_URI names a server, that is most likely the one about to start."""
    uri = tracking_uri(home)
    return embedded_uri(home) if is_server(uri) else uri


@contextmanager
def mlflow_server(home: Path, listener: socket.socket) -> Iterator[MlflowServer]:
    """Yields it once it answers."""
    if not login.ray_token():  # Ray is slow to import
        ensure_token()
    if not login.ray_token():
        raise InputError("Ray's token is empty. Make one with `ray get-auth-token --generate`.")
    try:
        make_private(home)
    except OSError as error:
        raise InputError(f"cannot write to {home}: {error.strerror}.", "FLRAY_HOME") from None
    with quiet_mlflow():  # the server would migrate any store, and not notice that it has moved
        open_store(home, local_uri(home))
    with MlflowServer(home, listener) as server:
        listener.close()  # or a client would wait on it if the server had died
        server.wait_until(lambda: answers(f"{server.url}/health"))
        (note := home / SERVED_AT).write_text(server.url)
        try:
            yield server
        finally:
            note.unlink(missing_ok=True)
