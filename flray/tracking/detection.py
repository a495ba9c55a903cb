"""Scores a defence as a detector of attackers, from the weight that it gave each update."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

SIDES = ("attackers", "honest")


class Detector:
    """Takes a cell's rounds in order. An update without weight counts as rejected."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first_attack: dict[int, int] = {}
        self._caught: dict[int, int] = {}
        self._last_round = 0

    def add(self, record: Mapping[str, Any]) -> None:
        """A skipped round does not count, nor one in which no client has a weight."""
        metrics, self._last_round = record["metrics"], record["round"]
        if "honest/accepted" not in metrics or metrics["skipped"]:
            return
        for side in SIDES:
            self._counts[side] += metrics[f"{side}/present"]
            self._counts[f"{side}/passed"] += metrics[f"{side}/accepted"]
        if metrics["attackers/present"]:
            self._add_weights(record["round"], record["clients"])

    def _add_weights(self, round: int, rows: list[dict[str, Any]]) -> None:
        sent = [
            (row, row.get("weight") or 0)
            for row in rows
            if row.get("weight") is not None or row.get("status") == "non_finite"
        ]
        honest = sorted(weight for row, weight in sent if not row["malicious"])
        for row, weight in (each for each in sent if each[0]["malicious"]):
            self._counts["pairs"] += len(honest)
            below = bisect_left(honest, weight) + bisect_right(honest, weight)
            self._counts["half_wins"] += 2 * len(honest) - below  # a tie is half a win
            self._first_attack.setdefault(row["client"], round)
            if not weight:
                self._caught.setdefault(row["client"], round)

    def totals(self) -> dict[str, float]:
        """Each is left out where it is undefined. An attacker that is never caught counts with all
        the rounds that it had, so the mean is then a lower bound."""
        counts, first = self._counts, self._first_attack
        rejected = {side: counts[side] - counts[f"{side}/passed"] for side in SIDES}
        found = {f"{s}_rejected": 1 - counts[f"{s}/passed"] / counts[s] for s in SIDES if counts[s]}
        if counts["attackers"]:
            found["detection_recall"] = found["attackers_rejected"]
            if everyone := sum(rejected.values()):
                found["detection_precision"] = rejected["attackers"] / everyone
        if counts["pairs"]:
            found["detection_auc"] = counts["half_wins"] / (2 * counts["pairs"])
        if first:
            waits = (self._caught.get(c, self._last_round) - first[c] + 1 for c in first)
            found["rounds_until_caught"] = fmean(waits)
            found["never_caught"] = 1 - len(self._caught) / len(first)
        return found
