"""How high a targeted attack's success gets while it runs, and how long that lasts."""

from math import isfinite
from typing import NamedTuple

from flray.report.records import CellRecord

ATTACKERS = "attackers/present"


class Window(NamedTuple):
    start: int
    stop: int | None


class Lifespan(NamedTuple):
    rounds: int
    """From the last poisoned update to the first evaluation at half the peak or below."""
    has_halved: bool
    """If it has not, the run ended first, and `rounds` is a lower bound."""
    rose_again: bool


def window(run: CellRecord) -> Window | None:
    """The rounds of a targeted attack that starts late or stops early, and otherwise None."""
    spec = run.goals.get("success_rate")
    if not isinstance(spec, dict):
        return None
    start, stop = spec.get("start", 1), spec.get("stop") or run.rounds
    if parts := [part for part in _parts(spec) if isinstance(part.get("target"), int)]:
        start = max(start, min(part.get("start", 1) for part in parts))
        stop = min(stop, max(part.get("stop") or run.rounds for part in parts))
    stop = stop if stop < run.rounds else None
    return Window(start, stop) if start > 1 or stop else None


def _parts(spec: dict) -> list[dict]:
    return spec["of"] if spec.get("name") == "mix" else []


def poisoned_updates(run: CellRecord) -> dict[int, int]:
    """The number of attackers' updates in each round of the window that had any."""
    if not (active := window(run)):
        return {}
    rounds = range(active.start, (active.stop or run.rounds) + 1)
    return {
        r: int(sent) for r, sent in run.curves.get(ATTACKERS, {}).items() if sent and r in rounds
    }


def peak(run: CellRecord) -> float | None:
    """The highest success rate, up to the first evaluation after the last poisoned update."""
    if not (active := window(run)):
        return None
    last, seen = max(poisoned_updates(run), default=active.stop), []
    for round, rate in _curve(run, active):
        seen.append(rate)
        if active.stop and last and round >= last:
            break
    return max(seen, default=None)


def lifespan(run: CellRecord) -> Lifespan | None:
    """How long the success lasted. It is None if the attack did not double the rate before it."""
    active, highest, poisoned = window(run), peak(run), poisoned_updates(run)
    if not (active and active.stop and highest and poisoned):
        return None
    before = [
        rate for round, rate in sorted(run.curves["success_rate"].items()) if round < active.start
    ]
    if before and before[-1] >= highest / 2:
        return None
    last = max(poisoned)
    after = [(round, rate) for round, rate in _curve(run, active) if round >= last]
    halved = next((round for round, rate in after if rate <= highest / 2), None)
    rose_again = any(round > (halved or run.rounds) and rate > highest / 2 for round, rate in after)
    return Lifespan((halved or run.rounds) - last, halved is not None, rose_again)


def _curve(run: CellRecord, active: Window) -> list[tuple[int, float]]:
    points = run.curves.get("success_rate", {}).items() if run.status == "finished" else ()
    return sorted(point for point in points if point[0] >= active.start and isfinite(point[1]))
