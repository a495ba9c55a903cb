"""A row for each setting with its scores over the seeds, for the terminal and for Python."""

from collections import Counter
from collections.abc import Callable, Sequence

from flray.report import readings
from flray.report.estimates import with_unit
from flray.report.layout import Group
from flray.report.records import CellRecord
from flray.tasks.scores import EPSILON, SUCCESS_RATE, Score


def groups_of(runs: Sequence[CellRecord]) -> list[Group]:
    groups: dict[tuple[str, ...], Group] = {}
    for run in runs:
        labels = {axis: label for axis, label in run.labels.items() if axis != "seed"}
        groups.setdefault(run.kind, Group(labels)).runs.append(run)
    return list(groups.values())


def rows_of(groups: Sequence[Group]) -> list[list[str]]:
    """The table as rows of text, the head first."""
    runs = [run for group in groups for run in group.runs]
    scores = scores_of(runs, lambda score: score in (SUCCESS_RATE, EPSILON))
    axes = list(groups[0].labels) if groups else []
    rows = (
        [*group.labels.values(), *(_mean(group, score) for score in scores), counts(group.runs)]
        for group in groups
    )
    return [[*axes, *(with_unit(score.name, score) for score in scores), "seeds"], *rows]


def scores_of(runs: Sequence[CellRecord], is_wanted: Callable[[Score], bool]) -> list[Score]:
    """The headline scores and then the wanted ones, as far as any of the runs has them."""
    cards = dict.fromkeys(run.scorecard for run in runs)
    shown = [score for card in cards for score in (card.headline, card.holdout)]
    shown += [score for card in cards for score in card.scores.values() if is_wanted(score)]
    by_name = {score.name: score for score in shown}
    return [score for name, score in by_name.items() if any(name in run.summary for run in runs)]


def counts(runs: Sequence[CellRecord]) -> str:
    found = Counter(word for run in runs for word in (run.status, *run.flags))
    return ", ".join(f"{count} {word.replace('_', ' ')}" for word, count in found.items())


def _mean(group: Group, score: Score) -> str:
    reading = readings.score(score.name, group)
    return reading.estimate.text(score) if reading and reading.estimate else ""
