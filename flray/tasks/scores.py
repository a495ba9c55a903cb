"""Describes a cell's scores, so that tables, reports and tuning need none of its task's code."""

import json
import re
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from math import inf, isfinite
from typing import Literal

from flray.errors import InputError

SIGNS = {"higher": 1, "lower": -1, "neither": 0}
LARGEST = 1e300  # MLflow stores infinity as the largest float


@dataclass(frozen=True)
class Score:
    """A metric that is part of a cell's result, with its direction and how it is shown."""

    name: str
    better: Literal["higher", "lower", "neither"]
    """Which values the honest side prefers."""
    title: str = ""
    """The report has a table of the headline score, and of every other score with a title."""
    is_share: bool = False
    """It lies between 0 and 1, and reports show it in per cent."""
    in_terminal: bool = False
    """The terminal's table of cells shows it, although it is not the headline score."""
    has_unit: bool = False
    """It may be of any size, as in the data's own units: tables show its first four digits."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+(/[\w-]+)*", self.name, re.ASCII):
            raise InputError(
                f"'{self.name}' cannot name a score. Use letters, digits, _ and -, and put any "
                "other text in its `title`."
            )
        if self.better not in SIGNS:
            raise InputError(
                f"the score '{self.name}' has better={self.better!r}. Write 'higher', 'lower' or "
                "'neither'."
            )

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and otherwise 0."""
        return SIGNS[self.better]

    @property
    def heading(self) -> str:
        return self.title or self.name

    @property
    def in_a_sentence(self) -> str:
        """The heading without its first capital, unless that is part of an abbreviation."""
        text = self.heading
        return text[0].lower() + text[1:] if text[1:2].islower() else text

    @property
    def factor(self) -> int:
        """What a report multiplies a stored value by."""
        return 100 if self.is_share else 1

    @property
    def digits(self) -> str:
        """The format of a value in a report."""
        return "z.1f" if self.is_share else "z.4g" if self.has_unit else "z,.3f"

    def or_worst(self, value: float) -> float:
        """A value that is not finite becomes the worst possible, so that no mean leaves it out."""
        if abs(value) < LARGEST:
            return value
        return float(self.sign < 0) if self.is_share else -self.sign * inf


LOSS = Score("loss", "lower", in_terminal=True)
SUCCESS_RATE = Score("success_rate", "lower", is_share=True, in_terminal=True)
HOLDOUT_SUCCESS_RATE = Score("holdout_success_rate", "lower", is_share=True)
EPSILON = Score("epsilon", "lower", "Privacy loss ε", in_terminal=True)
PRIVACY_SCORES = (
    EPSILON,
    Score("inversion/ssim", "lower", "SSIM of inverted samples"),
    Score("inversion/decoy_ssim", "neither", "SSIM of decoys"),
)
SIMULATED_SECONDS = Score(
    "simulated_seconds", "neither", "Simulated seconds", in_terminal=True, has_unit=True
)
STALENESS = Score("staleness", "neither")
CONSENSUS_ERROR = Score("consensus_error", "lower", "Consensus error", has_unit=True)
OF_THE_RUN = (*PRIVACY_SCORES, SIMULATED_SECONDS, STALENESS, CONSENSUS_ERROR)
"""The scores that no evaluation of the model gives."""
PROBE = "probe/"


@dataclass(frozen=True)
class Scorecard:
    """A task's scores, together with those that flray measures under every task."""

    of_task: tuple[Score, ...]
    """The first is the headline score, by which cells are ranked and tuned."""

    @property
    def headline(self) -> Score:
        return self.of_task[0]

    @cached_property
    def holdout(self) -> Score:
        """The headline score, measured on the holdout."""
        own = self.headline
        name, title = f"holdout_{own.name}", f"Holdout {own.in_a_sentence}"
        return replace(own, name=name, title=title, in_terminal=True)

    @property
    def worst_client(self) -> str:
        """The metric with the headline score of the worst honest client, if the task has one."""
        return f"client_{self.headline.name}/worst"

    @cached_property
    def scores(self) -> dict[str, Score]:
        """All of them by name, in the order in which tables show them."""
        own = {each.name: each for each in (self.headline, self.holdout, *self.of_task)}
        common = (LOSS, SUCCESS_RATE, HOLDOUT_SUCCESS_RATE, *OF_THE_RUN)
        return own | {each.name: each for each in common if each.name not in own}

    def __contains__(self, metric: str) -> bool:
        return metric in self.scores or metric.startswith(PROBE)

    def for_mean(self, metric: str, value: float) -> float | None:
        """What a seed's value counts as in a mean. None leaves out one that is not finite.

        An error that is left out would flatter the defence under which the model diverged.
        """
        score = self.scores.get(metric)
        is_error = score in self.of_task and score and score.sign and not score.is_share
        if score and (is_error or score in (self.headline, self.holdout, CONSENSUS_ERROR)):
            return score.or_worst(value)
        return value if isfinite(value) else None

    def is_evaluated(self, metric: str) -> bool:
        """Whether this is a score that every evaluation logs."""
        return metric in self and all(metric != each.name for each in OF_THE_RUN)

    def as_text(self) -> str:
        return json.dumps([asdict(each) for each in self.of_task])

    @staticmethod
    @cache
    def from_text(text: str) -> "Scorecard":
        return Scorecard(tuple(Score(**each) for each in json.loads(text)))


# Here and not beside its task, because reading a store should not import torch.
CLASSIFICATION = Scorecard(
    (
        Score("accuracy", "higher", "Accuracy", is_share=True),
        Score("precision", "higher", is_share=True),
        Score("recall", "higher", is_share=True),
        Score("f1", "higher", is_share=True, in_terminal=True),
        LOSS,
        Score("balanced_accuracy", "higher", "Balanced accuracy", is_share=True),
        Score("auc", "higher", "AUC", is_share=True),
        Score("client_accuracy/worst", "higher", "Accuracy of the worst honest client", True),
        Score("client_accuracy/mean", "higher", "Mean accuracy of the honest clients", True),
    )
)
