"""Lets `flray submit` find a running `flray serve`, by a locked file under FLRAY_HOME."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from flray.errors import InputError
from flray.home import make_private

NOTE, LOCK = "serve.json", "serve.lock"


class Service(NamedTuple):
    ray: str
    mlflow: str
    store: str
    """What MLflow serves, without a password."""


@contextmanager
def only_service(home: Path) -> Iterator[Callable[[Service], None]]:
    """Yields the function that announces the service, once it is up."""

    def announce(service: Service) -> None:
        (home / NOTE).write_text(json.dumps(service._asdict()))

    try:
        make_private(home)
        held = FileLock(home / LOCK).acquire(timeout=1)
    except Timeout:
        raise InputError(
            f"another `flray serve` uses {home}. Stop it, or set FLRAY_HOME to another folder."
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {home}: {error.strerror}.", "FLRAY_HOME") from None
    with held:
        (home / NOTE).unlink(missing_ok=True)
        try:
            yield announce
        finally:
            (home / NOTE).unlink(missing_ok=True)


def running_service(home: Path) -> Service | None:
    """A note whose lock is free was left by a service that was killed."""
    with suppress(OSError, ValueError):
        service = Service(**json.loads((home / NOTE).read_text()))
        try:
            with FileLock(home / LOCK, blocking=False):
                return None
        except Timeout:
            return service
    return None
