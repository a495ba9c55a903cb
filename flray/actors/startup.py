"""Starts a private Ray that makes no outside connection, or joins a cluster."""

import atexit
import gc
import logging
import os
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flray.actors import janitor, machine, ray_internals
from flray.environment import HOME_LOCK, environment
from flray.errors import InputError, ServiceError

log = logging.getLogger(__name__)

USER_HOME = "FLRAY_USER_HOME"
NICENESS = "RAY_worker_niceness"
YOUNG_OBJECTS = 50_000
START_ATTEMPTS = 3  # Ray gives its own agents only 15 s

# Under `uv run`, Ray would upload the current folder and install everything again in each
# worker. It reads this when it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")


@contextmanager
def private_folder() -> Iterator[Path]:
    """A temporary folder for Ray. Its sockets need a short path, so it is always in /tmp."""
    with tempfile.TemporaryDirectory("", "flray-", "/tmp", ignore_cleanup_errors=True) as folder:
        # Unless this file is in its HOME, Ray asks the cloud metadata addresses who it is.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        with janitor.watching(Path(folder)):
            yield Path(folder)


def private_environment(folder: Path) -> dict[str, str]:
    """The variables that keep a Ray on loopback and stop it from reporting its use."""
    return {
        "HOME": str(folder),
        USER_HOME: str(Path.home()),
        # Other threads go on while Ray starts, and matplotlib must find its cache.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config"),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "SPT_NOENV": "1",  # or naming a process would wipe the HOME that the janitor knows it by
        "MLFLOW_DISABLE_TELEMETRY": "true",
    } | _workers_priority()


def _workers_priority() -> dict[str, str]:
    """Keeps workers at normal priority. At Ray's nice 15 they get a thirtieth of a shared CPU."""
    return {NICENESS: os.environ.get(NICENESS, "0")}


def users_token() -> dict[str, str]:
    """Makes the token that Ray's own commands use, and tells a Ray with another HOME where it is.

    A process keeps the first token that it reads, so a private one would break its next Ray.
    """
    from ray.exceptions import AuthenticationError

    try:
        ray_internals.make_token_if_needed()
    except (AuthenticationError, OSError, RuntimeError) as error:
        raise InputError(f"cannot read or make Ray's token: {error}") from None
    return {} if os.environ.get("RAY_AUTH_TOKEN") else {"RAY_AUTH_TOKEN_PATH": str(token_file())}


def token_file() -> Path:
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
    return Path(path).absolute()


def restore_home() -> None:
    """In a worker or a job of such a Ray, give the user's code its own home back."""
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home


def collect_garbage_rarely() -> None:
    """Makes flray's own processes start faster: collecting garbage took a fifth of that time."""
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)


def cluster_address(address: str | None) -> str | None:
    chosen = address or os.environ.get("RAY_ADDRESS")
    return None if chosen in ("", "local") else chosen


def is_connected() -> bool:
    import ray

    return ray.is_initialized()


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Starts or joins a Ray. One that the caller has started is used and left running."""
    import ray

    if ray.is_initialized():
        yield
        return
    with private_folder() as folder:
        try:
            if address:
                _join(address)
            else:
                _start(folder)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _start(folder: Path) -> None:
    import ray

    options: dict[str, Any] = {"include_dashboard": False, "logging_level": logging.ERROR}
    options |= machine.ray_resources()
    # Ray would start an idle process for each CPU, before flray knows how many it wants.
    settings = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
    settings |= users_token() | private_environment(folder) | machine.only_usable_gpus()
    with HOME_LOCK, ray_internals.loopback_only(), environment(settings):
        for attempts_left in reversed(range(START_ATTEMPTS)):
            try:
                ray.init("local", **options | ray_internals.keeping_files_in(folder))
                return
            except Exception as error:
                janitor.end_processes_in(folder)  # what a start that failed half-way has left
                if not attempts_left:
                    raise ServiceError(f"Ray did not start: {error}") from None
                log.warning("Ray did not start, perhaps on a busy machine. Trying again.")


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise InputError(
            f"{address} is for jobs or Ray Client. Use `flray submit`, or run on a node of the "
            "cluster with `--address auto` or HOST:PORT."
        )
    try:
        if address != "auto":  # Ray itself would retry a dead address for many minutes
            target = urlsplit(f"//{address}")
            socket.create_connection((target.hostname, target.port or 6379), timeout=10).close()
        # Ray refuses a variable that the job sets too.
        variables = {} if NICENESS in ray_internals.variables_of_job() else _workers_priority()
        ray.init(address, logging_level=logging.ERROR, runtime_env={"env_vars": variables})
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join a Ray cluster at {address}: {error}") from None
