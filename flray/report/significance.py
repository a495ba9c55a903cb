"""Whether two methods differ: paired tests over seeds, corrected for how many are made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil, isclose, isfinite
from statistics import fmean

from scipy.special import stdtr  # scipy.stats is slow to import

from flray.report.estimates import SEEDS_FOR_AN_INTERVAL, Estimate, estimate, standard_error

LEVEL = 0.05


@dataclass(frozen=True)
class PairedTest:
    difference: Estimate
    p: float | None
    """Two-sided. It is None if the seeds are too few, or a score is not finite."""
    adjusted_p: float | None = None
    """The p-value after a correction for its family of tests, which `corrected` fills in."""

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < LEVEL


def paired_test(
    first: Mapping[int, float], second: Mapping[int, float], looks: Sequence[int] = ()
) -> PairedTest | None:
    """Test `first` less `second` over the seeds that both have. Without any, give None.

    Where seeds were added in steps, `looks` has the counts that were planned. Each look may spend
    the share of the level that its new seeds are of all (Lan and DeMets 1983), so the chance of
    an error stays within the level whatever decided to go on. The p-value allows for that.
    """
    differences = {seed: first[seed] - second[seed] for seed in sorted(first) if seed in second}
    if not (found := estimate(differences)):
        return None
    values = list(differences.values())
    looks = looks or [len(values)]
    if len(values) < max(SEEDS_FOR_AN_INTERVAL, looks[0]) or not isfinite(found.mean):
        return PairedTest(found, None)
    p_values = (
        _p_value(values[:seeds]) * (looks[-1] / (seeds - before))
        for before, seeds in pairwise([0, *looks])
        if seeds <= len(values) and fmean(values[:seeds]) * found.mean > 0
    )
    return PairedTest(found, min([1.0, *p_values]))


def _p_value(values: Sequence[float]) -> float:
    if not all(isclose(value, values[0], abs_tol=1e-12) for value in values):
        return float(2 * stdtr(len(values) - 1, -abs(fmean(values) / standard_error(values))))
    if isclose(values[0], 0, abs_tol=1e-12):
        return 1.0
    # Scores move in steps, so equal differences are chance, and t would call them certain.
    return 2 * 0.5 ** len(values)  # the sign test


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that any false discovery is at most as likely as LEVEL (Holm 1979)."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = highest = max(highest, min((len(p_values) - rank) * p_values[place], 1.0))
    return adjusted


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that at most the share LEVEL of the discoveries is expected to be false
    (Benjamini and Hochberg 1995). None falls, so each test alone still keeps the level."""
    adjusted, lowest = [1.0] * len(p_values), 1.0
    ascending = sorted(range(len(p_values)), key=p_values.__getitem__)
    for rank, place in reversed([*enumerate(ascending, 1)]):
        adjusted[place] = lowest = min(lowest, p_values[place] * len(p_values) / rank)
    return adjusted


def corrected(
    family: Sequence[PairedTest], method: Callable[[Sequence[float]], list[float]] = holm
) -> list[PairedTest]:
    adjusted = iter(method([test.p for test in family if test.p is not None]))
    return [test if test.p is None else replace(test, adjusted_p=next(adjusted)) for test in family]


def p_at_most(adjusted_p: float) -> str:
    """A corrected p-value for a sentence. It is rounded up, and so never reads as zero."""
    return f"corrected p ≤ {max(ceil(1000 * adjusted_p), 1) / 1000:.3f}"
