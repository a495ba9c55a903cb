"""What the grids of one job share, as the steps of tuning are: its Ray and its warm runners."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from flray.actors import startup

if TYPE_CHECKING:
    from flray.actors.cell_runner import RemoteCellRunner


class Session(ExitStack):
    def __init__(self, address: str | None) -> None:
        super().__init__()
        self.address, self.is_connected = startup.cluster_address(address), False
        self.idle_runners: dict[int, RemoteCellRunner] = {}
        """By number. Only an embedded Ray has any, since no other job waits for its CPUs."""

    @cached_property
    def is_embedded(self) -> bool:
        return not self.address and not startup.is_connected()

    def connect(self) -> None:
        self.enter_context(startup.connect(self.address))
        self.stop_like_ctrl_c()  # Ray has set a handler of its own
        self.is_connected = True

    def stop_like_ctrl_c(self) -> None:
        """`ray job stop` sends SIGTERM."""
        if threading.current_thread() is threading.main_thread():
            self.enter_context(_interrupted_by(signal.SIGTERM))

    def close_idle_runners(self) -> None:
        while self.idle_runners:
            self.idle_runners.popitem()[1].close()


@contextmanager
def _interrupted_by(number: signal.Signals) -> Iterator[None]:
    before = signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(number, before or signal.SIG_DFL)
