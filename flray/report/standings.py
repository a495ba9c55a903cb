"""Ranks the defences of one facet by their worst cases. Those that cannot be told apart tie."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from math import inf

from flray.report import readings
from flray.report.estimates import SEEDS_FOR_AN_INTERVAL
from flray.report.layout import Facet, Group
from flray.report.readings import WorstCase
from flray.report.shortfall import failing_unattacked
from flray.report.significance import PairedTest, benjamini_hochberg, corrected, paired_test
from flray.tasks.scores import SUCCESS_RATE, Score


@dataclass
class Standing:
    defense: str
    worst: WorstCase
    score: Score
    """What it is ranked by."""
    looks: tuple[int, ...]
    rank: int | None = None
    """None if it lacks results that a rival has, or the seeds are too few to tell them apart."""
    adjusted_p: dict[str, float | None] = field(default_factory=dict)
    """Of its test against each ranked rival, corrected for the tests of all pairs."""
    is_hollow: bool = False
    """It may stop a backdoor only because it learns far less than a rival, and so gets no rank."""

    @property
    def is_comparable(self) -> bool:
        return bool(self.worst.group) and not self.worst.lacking

    @property
    def merit(self) -> float:
        """The score of its worst case, negated if lower is better."""
        found = self.worst.reading.estimate
        return self.score.sign * found.mean if found else -inf

    @cached_property
    def by_seed(self) -> dict[int, float]:
        return readings.by_seed(self.worst.group, self.score.name) if self.worst.group else {}

    def beside(self, other: "Standing") -> PairedTest | None:
        """Its worst case less the other's, seed by seed."""
        test = paired_test(self.by_seed, other.by_seed, self.looks)
        return test and replace(test, adjusted_p=self.adjusted_p.get(other.defense))

    def beats(self, other: "Standing") -> bool:
        """Whether the seeds show that its worst case is the better one."""
        if other.merit == -inf < self.merit:
            return True
        test = self.beside(other)
        if not (test and test.is_significant):
            return False
        # The seeds that both have may disagree with the means over all of them.
        return self.merit > other.merit and self.score.sign * test.difference.mean > 0


def standings(facet: Facet, score: Score | None = None) -> list[Standing]:
    """Rank by the headline score, or by SUCCESS_RATE.

    Going down the order, a defence shares the rank above unless any defence of that rank beats it.
    So two that the seeds tell apart never share a rank, and no worse mean has a better rank.
    """
    score = score or facet.headline
    measure = readings.success_rate if score == SUCCESS_RATE else readings.headline
    found = (
        Standing(each, readings.worst_case(facet, each, measure, score.sign), score, facet.looks)
        for each in facet.columns
    )
    ordered = sorted(found, key=lambda each: (not each.is_comparable, -each.merit))
    rivals = [each for each in ordered if each.is_comparable]
    failing = failing_unattacked(facet) if score == SUCCESS_RATE else ()
    for each in ordered:
        each.is_hollow = each.defense in failing
    if not all(map(_has_enough_seeds, rivals)):
        return ordered
    _test(combinations(rivals, 2))
    level: list[Standing] = []
    for place, each in enumerate((each for each in rivals if not each.is_hollow), 1):
        if any(above.beats(each) for above in level):
            level = []
        each.rank = level[0].rank if level else place
        level.append(each)
    return ordered


def best_first(facet: Facet, groups: Mapping[str, Group], score: Score) -> list[Standing]:
    """Orders single groups by their own scores. They may be many, so only the first is tested."""
    found = []
    for name, group in groups.items():
        reading = readings.score(score.name, group)
        if reading and reading.estimate:
            found.append(Standing(name, WorstCase(name, group, reading), score, facet.looks))
    found.sort(key=lambda each: -each.merit)
    _test((found[0], each) for each in found[1:])
    return found


@dataclass(frozen=True)
class Order:
    """A facet's standings, computed once for all parts of a report."""

    facet: Facet

    @cached_property
    def by_headline(self) -> list[Standing]:
        return standings(self.facet)

    @cached_property
    def by_backdoor(self) -> list[Standing]:
        return standings(self.facet, SUCCESS_RATE)


def _test(pairs: Iterable[tuple[Standing, Standing]]) -> None:
    """The correction bounds the share of false differences. Holm's, which bounds the chance of
    any, could not tell 61% from 92% among 19 defences with 3 seeds."""
    tested = [(a, b, test) for a, b in pairs if (test := a.beside(b))]
    family = corrected([test for _, _, test in tested], benjamini_hochberg)
    for (first, second, _), test in zip(tested, family, strict=True):
        first.adjusted_p[second.defense] = second.adjusted_p[first.defense] = test.adjusted_p


def _has_enough_seeds(standing: Standing) -> bool:
    found = standing.worst.reading.estimate
    return found is not None and found.seeds >= SEEDS_FOR_AN_INTERVAL
