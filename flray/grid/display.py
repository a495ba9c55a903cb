"""Shows progress on stderr: live bars on a terminal, plain lines in a log."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Column

from flray.grid.cells import Cell
from flray.report.estimates import in_a_sentence
from flray.results import Result
from flray.tasks.scores import Score

log = logging.getLogger(__name__)

LINE_SECONDS = 10
LEAST_FORECAST_SECONDS = 10
FORECAST_DRIFT = 0.3  # of the time left


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        self._console.out(record.getMessage(), style=style, highlight=False)


@contextmanager
def messages_on_stderr() -> Iterator[Console]:
    """flray's log goes through the console that it yields, so that it does not tear the bars."""
    console, logger = Console(stderr=True), logging.getLogger("flray")
    handler, before = _ConsoleHandler(console), (logger.level, logger.propagate)
    logger.addHandler(handler)
    logger.setLevel(logger.level or logging.INFO)
    logger.propagate = False
    try:
        yield console
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


@dataclass
class _Bar:
    task: TaskID
    headline: Score
    rounds: int
    first_round: int
    started: float
    line_due: float = 0.0
    score: str = ""


class Display:
    def __init__(self, console: Console, cells: Sequence[Cell], has_bars: bool = True) -> None:
        self.progress = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(max_width=60)),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[unit]} {task.completed:.0f}/{task.total}"),
            TextColumn("{task.fields[score]}"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=600,
            disable=not (has_bars and console.is_terminal),
        )
        self._cells, self._ended = len(cells), 0
        self._headlines = {cell.label: cell.config.task.scorecard.headline for cell in cells}
        self._grid = self.progress.add_task("grid", total=len(cells), unit="cell", score="")
        self._bars: dict[str, _Bar] = {}
        self._forecast_end = self._forecast_due = 0.0

    def forecast(self, seconds_left: float) -> None:
        """Say how long the grid will take, and again whenever that has proved wrong."""
        now = time.monotonic()
        drift = abs(now + seconds_left - self._forecast_end)
        is_news = drift > max(FORECAST_DRIFT * seconds_left, LEAST_FORECAST_SECONDS)
        if is_news and seconds_left >= LEAST_FORECAST_SECONDS and now >= self._forecast_due:
            self._forecast_end, self._forecast_due = now + seconds_left, now + 3 * LINE_SECONDS
            log.info("The grid will take about %s more.", timedelta(0, round(seconds_left)))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.progress.stop()
        yield
        self.progress.start()

    def start(self, label: str, done: int, rounds: int, how: str = "resuming") -> None:
        self._remove(label)
        task = self.progress.add_task(label, total=rounds, completed=done, unit="round", score="")
        self._bars[label] = _Bar(task, self._headlines[label], rounds, done, time.monotonic())
        if done and how:
            log.info("%s: %s after round %d", label, how, done)

    def advance(self, label: str, round: int, metrics: dict[str, float]) -> None:
        bar, now = self._bars[label], time.monotonic()
        if round == bar.first_round + 1:  # leave the actors' start out of the estimate
            bar.started = now - metrics["seconds/round"]
        if bar.headline.name in metrics:
            bar.score = _told(bar.headline, metrics)
        self.progress.update(bar.task, completed=round, score=bar.score)
        if self.progress.disable and now >= bar.line_due:
            bar.line_due = now + LINE_SECONDS
            left = (now - bar.started) / (round - bar.first_round) * (bar.rounds - round)
            parts = (f"round {round}/{bar.rounds}", bar.score, f"{timedelta(0, int(left))} left")
            log.info("%s: %s", label, ", ".join(filter(None, parts)))

    def end(self, label: str, result: Result, reused: bool = False) -> None:
        self._remove(label)
        self._ended += 1
        self.progress.advance(self._grid)
        headline = self._headlines[label]
        detail = result.reason or ", ".join([_told(headline, result.summary), *result.flags])
        status = "already finished" if reused else result.status.replace("_", " ")
        level = logging.WARNING if result.status == "failed" else logging.INFO
        log.log(level, "[%d/%d] %s: %s: %s", self._ended, self._cells, label, status, detail)

    def _remove(self, label: str) -> None:
        if bar := self._bars.pop(label, None):
            self.progress.remove_task(bar.task)


def _told(score: Score, values: dict[str, float]) -> str:
    return f"{score.name} {in_a_sentence(values[score.name], score)}"
