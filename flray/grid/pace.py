"""Estimates how long a grid will still take, from the rounds that have been timed."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median_low

LEAST_TIMED = 3


@dataclass
class _Running:
    left: int
    seconds: float = 0.0
    timed: int = -1  # a cell's first round also loads and compiles
    since: float = field(default_factory=time.monotonic)
    """The end of its last round."""


class Pace:
    """Times rounds from any thread. A cell that has not started counts as an average one."""

    def __init__(self, rounds: Iterable[tuple[str, int]]) -> None:
        self._waiting = dict(rounds)
        self._waiting_rounds = sum(self._waiting.values())
        self._running: dict[str, _Running] = {}
        self._seconds, self._timed = 0.0, 0
        self._endings: deque[float] = deque(maxlen=5)
        self._lock = threading.Lock()

    def start(self, label: str, rounds_left: int) -> None:
        with self._lock:
            self._waiting_rounds -= self._waiting.pop(label, 0)
            self._running[label] = _Running(rounds_left, timed=-(rounds_left > 1))

    def advance(self, label: str, seconds: float) -> None:
        with self._lock:
            cell = self._running[label]
            cell.left, cell.timed, cell.since = cell.left - 1, cell.timed + 1, time.monotonic()
            if cell.timed:
                cell.seconds += seconds
                self._seconds, self._timed = self._seconds + seconds, self._timed + 1

    def end(self, label: str) -> None:
        with self._lock:
            self._waiting_rounds -= self._waiting.pop(label, 0)
            if (cell := self._running.pop(label, None)) and not cell.left:
                self._endings.append(time.monotonic() - cell.since)

    def longest_round_so_far(self) -> float:
        """The seconds that the oldest unfinished round has been running."""
        with self._lock:
            starts = [cell.since for cell in self._running.values() if cell.left]
            return time.monotonic() - min(starts) if starts else 0.0

    def seconds_left(self, runners: int) -> float | None:
        """The estimate, or None until a few rounds have been timed."""
        with self._lock:
            if self._timed < LEAST_TIMED:
                return None
            usual = self._seconds / self._timed
            each = [
                cell.left * (cell.seconds / cell.timed if cell.timed > 0 else usual)
                for cell in self._running.values()
            ]
            # Saving a runner's first model takes seconds more.
            ending = median_low(self._endings) if len(self._endings) > 1 else 0
            waiting = self._waiting_rounds * usual + len(self._waiting) * ending
            return max([(sum(each) + waiting) / runners, *each])
