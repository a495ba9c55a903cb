"""Whether two methods differ: paired tests over seeds, corrected for how many are made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose, isfinite

from scipy.special import stdtr  # scipy.stats is slow to import

from flray.report.estimates import SEEDS_FOR_AN_INTERVAL, Estimate, estimate, standard_error

LEVEL = 0.05


@dataclass(frozen=True)
class PairedTest:
    difference: Estimate
    p: float | None
    """Two-sided. It is None if the seeds are too few, or a score is not finite."""
    adjusted_p: float | None = None
    """The p-value after Holm's correction, which `corrected` fills in."""

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < LEVEL


def paired_test(first: Mapping[int, float], second: Mapping[int, float]) -> PairedTest | None:
    """Test `first` less `second` over the seeds that both have. Without any, give None."""
    differences = {seed: first[seed] - second[seed] for seed in first if seed in second}
    if not (found := estimate(differences)):
        return None
    values = list(differences.values())
    if len(values) < SEEDS_FOR_AN_INTERVAL or not isfinite(found.mean):
        return PairedTest(found, None)
    if not all(isclose(value, values[0], abs_tol=1e-12) for value in values):
        t = found.mean / standard_error(values)
        return PairedTest(found, float(2 * stdtr(len(values) - 1, -abs(t))))
    if isclose(values[0], 0, abs_tol=1e-12):
        return PairedTest(found, 1.0)
    # Scores move in steps, so equal differences are chance, and t would call them certain.
    return PairedTest(found, 2 * 0.5 ** len(values))  # the sign test


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that any false discovery is at most as likely as LEVEL (Holm 1979)."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = highest = max(highest, min((len(p_values) - rank) * p_values[place], 1.0))
    return adjusted


def corrected(family: Sequence[PairedTest]) -> list[PairedTest]:
    adjusted = iter(holm([test.p for test in family if test.p is not None]))
    return [test if test.p is None else replace(test, adjusted_p=next(adjusted)) for test in family]
