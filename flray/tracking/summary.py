"""Reduces a finished cell's rounds to its final scores, totals and flags."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from flray.results import is_score
from flray.tracking.schema import ROUND_SECONDS

LAST_EVALUATIONS = 5
LAST_SHARE = 0.2  # of the rounds: earlier evaluations are of a model that is still learning
MOST_ROUNDING = 0.5  # of a step's length


@dataclass(frozen=True)
class Summary:
    scores: dict[str, float]
    """Of the last round."""
    totals: dict[str, float]
    """Logged under `summary/`."""
    round_seconds: list[float]
    flags: list[str]
    final: dict[str, Any]
    time: float


def summarize(records: Iterable[dict[str, Any]], is_attacked: bool = False) -> Summary:
    sums: Any = Counter()
    seconds: list[float] = []
    evaluations: deque[tuple[int, dict[str, float]]] = deque(maxlen=LAST_EVALUATIONS)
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
        for side in ("attackers", "honest"):
            if f"{side}/accepted" in metrics:
                sums[f"{side}/judged"] += metrics[f"{side}/present"]
        if "accuracy" in metrics:
            evaluations.append((record["round"], {k: v for k, v in metrics.items() if is_score(k)}))
    rounds, scores = evaluations[-1]
    late = [each for round, each in evaluations if round > (1 - LAST_SHARE) * rounds]
    totals = {name: fmean(each[name] for each in late) for name in scores}
    totals |= {
        "seconds": sum(seconds),
        "bytes_up": sums["bytes/up"],
        "skipped_rounds": sums["skipped"],
        "discarded_rounds": sums["skipped_because/discarded"],
        "non_finite_updates": sums["clients/non_finite"],
    }
    if "attackers/outnumber_f" in sums:
        totals["share_outnumbered"] = sums["attackers/outnumber_f"] / rounds
    for side in ("attackers", "honest"):
        if judged := sums[f"{side}/judged"]:
            totals[f"{side}_rejected"] = 1 - sums[f"{side}/accepted"] / judged
    raised = {
        "diverged": record["final"]["diverged"],
        "clipped": sums["clipped_values"],
        "skipped_rounds": sums["skipped"],
        "attack_absent": is_attacked and not sums["attackers/present"],
        "attack_dropped": sums["attackers/present"] and not sums["finite_attackers"],
        "nothing_poisoned": sums["poison_checked"] and not sums["attackers/poisoned"],
        "rounded_away": sums["swallowed"] and 2 * sums["swallowed"] >= sums["sums"],
        "model_unchanged": record["final"].get("unchanged"),
    }
    flags = [flag for flag, is_raised in raised.items() if is_raised]
    return Summary(scores, totals, seconds, flags, record["final"], record["time"])
