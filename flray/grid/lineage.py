"""Says when the rounds of one cell are, bit for bit, the first rounds of another."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from flray.config.schema import Config
from flray.evaluation.personal import UNTRAINED

RoundEntry = dict[str, Any]
"""One round as it is stored: its number, its time, its metrics and a row for each client."""


def why_not_continued(config: Config, rounds: int) -> str | None:
    """Why the cell cannot go on from a run of itself with fewer `rounds`, if it cannot."""
    schedule = deepcopy(config.training.schedule)
    if any(
        schedule.scale(r, rounds) != schedule.scale(r, config.rounds) for r in range(1, rounds + 1)
    ):
        return f"the schedule {schedule.title} depends on the number of rounds"
    if config.attack.needs_last_round:
        return f"the attack {config.attack.title} plans for the last round"
    if getattr(config.privacy, "epsilon", None) is not None:
        return "the noise for its epsilon depends on the number of rounds"
    return None


def as_if_not_last(records: Iterable[RoundEntry], config: Config) -> Iterator[RoundEntry]:
    """A finished cell's rounds, as one with more rounds would have logged them."""
    for record in records:
        if record.pop("final", None) and record["round"] % config.evaluation.every:
            metrics = record["metrics"].items()
            record["metrics"] = {
                name: v for name, v in metrics if not _is_of_evaluation(config, name)
            }
        yield record


def _is_of_evaluation(config: Config, metric: str) -> bool:
    is_score = config.task.scorecard.is_evaluated(metric)
    return is_score or metric.startswith(("seconds/evaluate", UNTRAINED))
