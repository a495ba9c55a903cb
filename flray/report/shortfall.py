"""What counts as a clear loss of the headline score, and who suffers one with no attack at all."""

from collections.abc import Mapping
from math import isfinite

from flray.report import readings
from flray.report.layout import Facet
from flray.tasks.scores import Score

BROKEN = 0.1
"""Of a share, or else relative to the score without attack."""


def clear_loss(score: Score, unattacked: float) -> float:
    """The loss from this value that counts as a break."""
    return BROKEN * (1 if score.is_share else abs(unattacked))


def far_better(means: Mapping[str, float], own: str, score: Score) -> str | None:
    """The best of the defences, if `own` falls clearly short of it."""
    merits = {each: score.sign * mean for each, mean in means.items() if isfinite(mean)}
    if own not in means or not merits:
        return None
    best = max(merits, key=merits.__getitem__)
    lead = merits[best] - score.sign * means[own]
    return best if lead >= clear_loss(score, means[best]) > 0 else None


def failing_unattacked(facet: Facet) -> set[str]:
    """The columns that fall clearly short of a rival in every row that has them without attack."""
    failing, holding = set[str](), set[str]()
    for row in facet.rows.values() if facet.has_rivals else ():
        clean = {column: group for column, group in row.items() if not group.is_attacked}
        found = {column: readings.headline(group).estimate for column, group in clean.items()}
        means = {column: each.mean for column, each in found.items() if each}
        for column in means:
            (failing if far_better(means, column, facet.headline) else holding).add(column)
    return failing - holding
