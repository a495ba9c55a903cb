"""Names the targeted attacks whose success rate a cell measures."""

from collections import Counter

from flray.attacks.base import Attack
from flray.attacks.threat import parts_of
from flray.component import metric_name
from flray.config.schema import Config
from flray.tasks.scores import HOLDOUT_SUCCESS_RATE, PROBE, SUCCESS_RATE

HOLDOUT_SUCCESS = HOLDOUT_SUCCESS_RATE.name
ON_HOLDOUT = "holdout/"
"""Goes before a probe's name where it is measured on the holdout too."""


def goals(config: Config) -> dict[str, Attack]:
    """The targeted attacks whose success is measured, by the name of their metric."""
    found = {SUCCESS_RATE.name: config.attack} if config.attack.has_goal else {}
    seen: Counter[str] = Counter()
    targeted = [part for part in parts_of(config.attack) if part.has_goal]
    for probe in (*(targeted if len(targeted) > 1 else ()), *config.evaluation.probes):
        name = metric_name(probe.title)
        seen[name] += 1
        found[PROBE + name + (f"-{seen[name]}" if seen[name] > 1 else "")] = probe
    return found


def holdout_goals(config: Config) -> dict[str, str]:
    """The metrics of the goals that are measured on the holdout too, each with its goal's own."""
    if config.evaluation.scores_probes_on_holdout:
        return {ON_HOLDOUT + name: name for name in goals(config)}
    return {HOLDOUT_SUCCESS: SUCCESS_RATE.name} if config.attack.has_goal else {}
