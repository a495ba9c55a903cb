"""The rule for adding seeds. `paired_test` keeps the error rate, whatever this rule decides."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from flray.report.significance import PairedTest
from flray.report.standings import Standing
from flray.tasks.scores import SUCCESS_RATE

TOO_SMALL, TOO_SMALL_IN_SUCCESS = 0.01, 0.05
"""Differences that are not worth more seeds: of a share, or else relative."""


def in_doubt(table: Sequence[Standing]) -> Iterator[tuple[Standing, Standing, int]]:
    """Neighbours in the order that the seeds do not tell apart, and the seeds that both need.

    A pair is left alone once the last look is reached, or its difference is surely small.
    """
    for above, below in pairwise(each for each in table if each.rank):
        test = below.beside(above)
        if test and not above.beats(below) and not _is_surely_small(test, above):
            later = [seeds for seeds in below.looks if seeds > test.difference.seeds]
            yield from ((above, below, seeds) for seeds in later[:1])


def _is_surely_small(test: PairedTest, above: Standing) -> bool:
    found, score = test.difference, above.score
    if found.margin is None:  # a score is not finite, and more seeds cannot mend that
        return True
    small = TOO_SMALL_IN_SUCCESS if score == SUCCESS_RATE else TOO_SMALL
    return abs(found.mean) + found.margin < small * (1 if score.is_share else abs(above.merit))
