"""Times the phases of a round."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Stopwatch:
    """Seconds by phase. Time in an inner phase is not counted for the outer one."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._lap_start = perf_counter()
        self._running: list[str] = []

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = perf_counter()
        self._running.append(name)
        try:
            yield
        finally:
            spent = perf_counter() - start
            self._seconds[self._running.pop()] += spent
            if self._running:
                self._seconds[self._running[-1]] -= spent

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time in here counts for nothing."""
        start = perf_counter()
        with self.phase(""):
            yield
        del self._seconds[""]
        self._lap_start += perf_counter() - start

    def lap(self) -> dict[str, float]:
        """The phases since the last lap, and as `round` all the time since then."""
        now = perf_counter()
        seconds = {**self._seconds, "round": now - self._lap_start}
        self._seconds.clear()
        self._lap_start = now
        return seconds
