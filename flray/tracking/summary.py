"""Reduces a finished cell's rounds to its final scores, totals and flags."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from flray.results import Result, is_evaluated, is_score
from flray.tracking.schema import ROUND_SECONDS

LAST_EVALUATIONS = 5
LAST_SHARE = 0.2  # of the rounds: earlier evaluations are of a model that is still learning
MOST_ROUNDING = 0.5  # of a step's length
STEEP = 0.025  # of accuracy, gained in the last quarter of the rounds
SIDES = ("attackers", "honest")


@dataclass(frozen=True)
class Summary:
    scores: dict[str, float]
    """Each as it was last measured."""
    totals: dict[str, float]
    """Logged under `summary/`."""
    round_seconds: list[float]
    flags: list[str]
    final: dict[str, Any]
    time: float

    def added_to(self, result: Result) -> Result:
        return replace(
            result,
            metrics=self.scores,
            model_sha256=self.final["model_sha256"],
            round_seconds=self.round_seconds,
            flags=self.flags,
        )


def summarize(records: Iterable[dict[str, Any]], is_attacked: bool = False) -> Summary:
    sums: Any = Counter()
    seconds: list[float] = []
    accuracy: dict[int, float] = {}
    latest: dict[str, deque[tuple[int, float]]] = defaultdict(lambda: deque([], LAST_EVALUATIONS))
    for record in records:
        metrics = record["metrics"]
        sums.update(metrics)
        sums["sums"] += "rounding_error" in metrics
        sums["swallowed"] += metrics.get("rounding_error", 0) > MOST_ROUNDING
        sums["poison_checked"] += "attackers/poisoned" in metrics
        sums["finite_attackers"] += sum(
            row["malicious"] and "norm" in row for row in record["clients"]
        )
        seconds.append(metrics[ROUND_SECONDS])
        sums.update(verdicts(metrics))
        for name in filter(is_score, metrics):
            latest[name].append((record["round"], metrics[name]))
        if "accuracy" in metrics:
            accuracy[record["round"]] = metrics["accuracy"]
    rounds, scores = record["round"], {name: points[-1][1] for name, points in latest.items()}
    totals = {name: late_mean(name, dict(points), rounds) for name, points in latest.items()}
    totals |= {
        "seconds": sum(seconds),
        "bytes_up": sums["bytes/up"],
        "skipped_rounds": sums["skipped"],
        "discarded_rounds": sums["skipped_because/discarded"],
        "non_finite_updates": sums["clients/non_finite"],
    }
    if "attackers/outnumber_f" in sums:
        totals["share_outnumbered"] = sums["attackers/outnumber_f"] / rounds
    totals |= rejected_shares(sums)
    raised = {
        "diverged": record["final"]["diverged"],
        "clipped": sums["clipped_values"],
        "skipped_rounds": sums["skipped"],
        "attack_absent": is_attacked and not sums["attackers/present"],
        "attack_dropped": sums["attackers/present"] and not sums["finite_attackers"],
        "nothing_poisoned": sums["poison_checked"] and not sums["attackers/poisoned"],
        "rounded_away": sums["swallowed"] and 2 * sums["swallowed"] >= sums["sums"],
        "model_unchanged": record["final"].get("unchanged"),
        "still_rising": not is_attacked and is_still_rising(accuracy),
    }
    flags = [flag for flag, is_raised in raised.items() if is_raised]
    flags += record["final"].get("epsilon_flags", ()) if "epsilon" in scores else ()
    return Summary(scores, totals, seconds, flags, record["final"], record["time"])


def is_still_rising(accuracy: Mapping[int, float]) -> bool:
    """Whether it ends well above its best of the first three quarters, at that pace or faster."""
    last = max(accuracy)
    if not (early := [round for round in accuracy if round <= 0.75 * last]):
        return False
    gain = accuracy[last] - max(accuracy[round] for round in early)
    return gain * (last / 4) / (last - max(early)) > STEEP


def late_mean(score: str, by_round: Mapping[int, float], rounds: int) -> float:
    """What `summary/` holds of a score."""
    last = sorted(by_round)[-(LAST_EVALUATIONS if is_evaluated(score) else 1) :]
    late = [round for round in last if round > (1 - LAST_SHARE) * rounds]
    return fmean(by_round[round] for round in late or last[-1:])


def verdicts(metrics: Mapping[str, float]) -> dict[str, float]:
    """A round's updates that were judged and let in. A skipped round says nothing of detection."""
    return {
        f"{side}/{verdict}": metrics[f"{side}/{source}"]
        for side in SIDES
        for verdict, source in (("judged", "present"), ("let_in", "accepted"))
        if f"{side}/accepted" in metrics and not metrics["skipped"]
    }


def rejected_shares(sums: Mapping[str, float]) -> dict[str, float]:
    """From the sum of all rounds' verdicts."""
    return {
        f"{side}_rejected": 1 - sums[f"{side}/let_in"] / judged
        for side in SIDES
        if (judged := sums.get(f"{side}/judged"))
    }
