"""Starts Ray and MLflow as child processes, which end with the command that started them."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn, Self

import psutil
import requests

from flray.actors.children import end_with_parent
from flray.errors import InputError, ServiceError
from flray.tracking.login import LOOPBACK

START_SECONDS = 300
STOP_SECONDS = 15
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def reserved_port(wanted: int = 0, option: str = "port") -> Iterator[int]:
    """For a server that binds it later, with SO_REUSEADDR as servers do. 0 means any port.

    Linux gives a port that is bound to no connection and to nobody who asks for any, though nothing
    listens on it. One that was found free and released may be taken the next moment.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with _unless_taken(wanted, option):
            holder.bind((LOOPBACK, wanted))
        yield holder.getsockname()[1]


def listening(port: int = 0, option: str = "port") -> socket.socket:
    """For a server that can be handed its socket."""
    with _unless_taken(port, option):
        return socket.create_server((LOOPBACK, port))


@contextmanager
def _unless_taken(port: int, option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. Stop what uses it "
            "(another `flray ui` or `flray serve`?), or choose another port; 0 takes any free one.",
            option,
        ) from None


def answers(url: str, headers: Mapping[str, str] | None = None) -> bool:
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False  # a proxy cannot reach this machine's loopback
        return session.get(url, headers=headers, timeout=5).ok
    return False


class Daemon:
    def __init__(
        self, name: str, command: Sequence[str], env: Mapping[str, str], sockets: Sequence[int] = ()
    ) -> None:
        self.name = name
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own: Ctrl-C must reach flray alone, which stops things in order.
        self._process = psutil.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            pass_fds=sockets,
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
        self._family: set[psutil.Process] = {self._process}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with undisturbed():
            self._note_family()
            with suppress(psutil.NoSuchProcess):
                self._process.terminate()
            _wait_for([self._process])
            for straggler in self._family:
                with suppress(psutil.NoSuchProcess):
                    straggler.kill()
            _wait_for(list(self._family))
            self._log.close()

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                self._fail(f"did not start within {START_SECONDS} s")
            time.sleep(0.25)

    def check(self) -> None:
        if self._process.poll() is not None:
            self._fail(f"ended with status {self._process.returncode}")
        self._note_family()

    def _note_family(self) -> None:
        """Remembered, since the children of a process that has died cannot be found."""
        self._family = set(filter(_is_alive, self._family))
        with suppress(psutil.NoSuchProcess):
            self._family.update(self._process.children(recursive=True))

    def _fail(self, problem: str) -> NoReturn:
        self._log.seek(max(self._log.seek(0, 2) - 2000, 0))
        last_words = self._log.read().decode(errors="replace").strip()
        raise ServiceError(f"{self.name} {problem}. The end of its log:\n{last_words}")


def keep_up(*servers: Daemon) -> NoReturn:
    """Until a signal, or until one of them fails."""
    while True:
        for server in servers:
            server.check()
        time.sleep(1)


def stop_on_signals() -> None:
    """Also when the terminal closes, unless under nohup."""
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


@contextmanager
def undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not leave half of the processes running."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_for(processes: Sequence[psutil.Process]) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
