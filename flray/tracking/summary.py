"""Reduces a finished cell's rounds to its final scores, totals and flags."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import ceil
from statistics import fmean
from typing import Any

from flray.attacks.finding import FINDING, Finding
from flray.results import Result
from flray.tasks.scores import Score, Scorecard
from flray.tracking.detection import Detector
from flray.tracking.schema import ROUND_SECONDS, SUMMARY

LAST_EVALUATIONS = 5
LAST_SHARE = 0.2  # of the rounds: earlier evaluations are of a model that is still learning
MOST_ROUNDING = 0.5  # of a step's length
STEEP = 0.025  # gained in the last quarter of the rounds: in a share, or else relative


@dataclass(frozen=True)
class Summary:
    scores: dict[str, float]
    """The last value of each score."""
    totals: dict[str, float]
    """What is logged under `summary/`."""
    round_seconds: list[float]
    flags: list[str]
    final: dict[str, Any]
    time: float
    scorecard: Scorecard

    def added_to(self, result: Result) -> Result:
        return replace(
            result,
            metrics=self.scores,
            summary={name: float(value) for name, value in self.totals.items()},
            model_sha256=self.final["model_sha256"],
            round_seconds=self.round_seconds,
            flags=self.flags,
            scorecard=self.scorecard,
            finding=Finding.from_json(self.final[FINDING]) if FINDING in self.final else None,
        )


def summarize(
    records: Iterable[dict[str, Any]], scorecard: Scorecard, is_attacked: bool = False
) -> Summary:
    sums: Any = Counter()
    detector = Detector()
    seconds: list[float] = []
    attackers_asked: list[bool] = []  # in each attacked round, where the server can steer
    headline, curve = scorecard.headline, {}
    latest: dict[str, deque[tuple[int, float]]] = defaultdict(lambda: deque([], LAST_EVALUATIONS))
    for record in records:
        metrics = record["metrics"]
        sums.update(metrics)
        sums["sums"] += "rounding_error" in metrics
        sums["rounded_away"] += metrics.get("rounding_error", 0) > MOST_ROUNDING
        sums["poison_checked"] += "attackers/poisoned" in metrics
        sums["finite_attackers"] += sum(
            row["malicious"] and "norm" in row for row in record["clients"]
        )
        if "attackers/banned" in metrics:
            attackers_asked.append(any(row["malicious"] for row in record["clients"]))
        seconds.append(metrics[ROUND_SECONDS])
        detector.add(record)
        for name in (name for name in metrics if name in scorecard):
            latest[name].append((record["round"], metrics[name]))
        if headline.name in metrics:
            curve[record["round"]] = metrics[headline.name]
    rounds, scores = record["round"], {name: points[-1][1] for name, points in latest.items()}
    totals = {name: late_mean(scorecard, rounds, name, dict(p)) for name, p in latest.items()}
    totals |= {
        "seconds": sum(seconds),
        "seconds_defense": sums["seconds/aggregate"],
        "bytes_up": sums["bytes/up"],
        "skipped_rounds": sums["skipped"],
        "discarded_rounds": sums["skipped_because/discarded"],
        "non_finite_updates": sums["clients/non_finite"],
    }
    if "attackers/outnumber_f" in sums:
        totals["share_outnumbered"] = sums["attackers/outnumber_f"] / rounds
    if sums["attackers/share"]:
        totals["attacker_share"] = sums["attackers/share"] / rounds
    totals |= detector.totals()
    raised = {
        "diverged": record["final"]["diverged"],
        "clipped": sums["clipped_values"],
        "skipped_rounds": sums["skipped"],
        "attack_absent": is_attacked and not sums["attackers/present"],
        "attackers_not_asked": _have_stopped(attackers_asked),
        "attack_dropped": sums["attackers/present"] and not sums["finite_attackers"],
        "nothing_poisoned": sums["poison_checked"] and not sums["attackers/poisoned"],
        "rounded_away": sums["rounded_away"] and 2 * sums["rounded_away"] >= sums["sums"],
        "doubtful": record["final"].get(FINDING, {}).get("doubts"),
        "clients_untrained": metrics.get("clients/untrained"),
        "model_unchanged": record["final"].get("unchanged"),
        f"still_{'rising' if headline.sign > 0 else 'falling'}": (
            not is_attacked and is_still_improving(headline, curve)
        ),
    }
    flags = [flag for flag, is_raised in raised.items() if is_raised]
    flags += record["final"].get("epsilon_flags", ()) if "epsilon" in scores else ()
    return Summary(scores, totals, seconds, flags, record["final"], record["time"], scorecard)


def totals_in(metrics: Mapping[str, float]) -> dict[str, float]:
    """The totals among a stored run's metrics."""
    return {k.removeprefix(SUMMARY): v for k, v in metrics.items() if k.startswith(SUMMARY)}


def _have_stopped(were_asked: list[bool]) -> bool:
    """Whether attackers were asked at first, but not in the last share of these rounds."""
    return any(were_asked) and not any(were_asked[-ceil(LAST_SHARE * len(were_asked)) :])


def is_still_improving(score: Score, curve: Mapping[int, float]) -> bool:
    """Whether it ends well beyond its best of the first three quarters, at that pace or faster."""
    last = max(curve)
    if not (early := [round for round in curve if round <= 0.75 * last]):
        return False
    gain = score.sign * curve[last] - max(score.sign * curve[round] for round in early)
    unit = 1 if score.is_share else abs(curve[last])
    return gain * (last / 4) / (last - max(early)) > STEEP * unit


def late_mean(
    scorecard: Scorecard, rounds: int, score: str, by_round: Mapping[int, float]
) -> float:
    """A score's mean over its last few evaluations, which `summary/` holds."""
    last = sorted(by_round)[-(LAST_EVALUATIONS if scorecard.is_evaluated(score) else 1) :]
    late = [round for round in last if round > (1 - LAST_SHARE) * rounds]
    return fmean(by_round[round] for round in late or last[-1:])
