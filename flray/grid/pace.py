"""How long a grid will still take, from the rounds that have been timed."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

LEAST_TIMED = 3


@dataclass
class _Running:
    left: int
    seconds: float = 0.0
    timed: int = -1  # a cell's first round also loads and compiles


class Pace:
    """A cell that has not started counts as the mean of those that have. For any thread."""

    def __init__(self, rounds: Iterable[tuple[str, int]]) -> None:
        self._waiting = dict(rounds)
        self._waiting_rounds = sum(self._waiting.values())
        self._running: dict[str, _Running] = {}
        self._seconds, self._timed = 0.0, 0
        self._lock = threading.Lock()
        self.first_start: float | None = None

    def start(self, label: str, rounds_left: int) -> None:
        with self._lock:
            self.first_start = self.first_start or time.monotonic()
            self._waiting_rounds -= self._waiting.pop(label, 0)
            self._running[label] = _Running(rounds_left)

    def advance(self, label: str, seconds: float) -> None:
        with self._lock:
            cell = self._running[label]
            cell.left, cell.timed = cell.left - 1, cell.timed + 1
            if cell.timed:
                cell.seconds += seconds
                self._seconds, self._timed = self._seconds + seconds, self._timed + 1

    def end(self, label: str) -> None:
        with self._lock:
            self._waiting_rounds -= self._waiting.pop(label, 0)
            self._running.pop(label, None)

    def seconds_left(self, runners: int) -> float | None:
        """None until a few rounds have been timed."""
        with self._lock:
            if self._timed < LEAST_TIMED:
                return None
            usual = self._seconds / self._timed
            each = [
                cell.left * (cell.seconds / cell.timed if cell.timed > 0 else usual)
                for cell in self._running.values()
            ]
            return max([(sum(each) + self._waiting_rounds * usual) / runners, *each])
