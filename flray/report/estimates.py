"""Means over seeds, and how far to trust them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import hypot, inf, isfinite, sqrt
from statistics import fmean

from flray.tasks.scores import Score

SEEDS_FOR_AN_INTERVAL = 3
STATISTIC = f"mean over seeds ± 95% confidence interval (from {SEEDS_FOR_AN_INTERVAL} seeds up)"
RUNS_SCORE = "A run's score is the mean of its last evaluations."
METHOD = f"{STATISTIC.capitalize()}. {RUNS_SCORE}"
"""Every table of scores says this."""

Limits = tuple[float, float]
"""The least and the greatest value that a quantity can take."""
UNLIMITED, OF_A_SHARE, OF_A_DIFFERENCE_OF_SHARES = (-inf, inf), (0.0, 1.0), (-1.0, 1.0)


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the width of Student's 95% interval."""
    seeds: int

    def interval(self, limits: Limits) -> Limits | None:
        """The 95% interval without its impossible values, which cannot hold the true mean."""
        if self.margin is None:
            return None
        low, high = min(limits[0], self.mean), max(limits[1], self.mean)
        return max(self.mean - self.margin, low), min(self.mean + self.margin, high)

    def margins(self, limits: Limits, factor: float, digits: str) -> str:
        """The interval as it is written after the mean: `± 2.5`, or `+1.0/-2.5` if it is cut."""
        if not (ends := self.interval(limits)):
            return ""
        below, above = (rounded(factor * abs(end - self.mean), digits) for end in ends)
        return f"± {above}" if above == below else f"+{above}/-{below}"

    def text(self, score: Score, is_difference: bool = False) -> str:
        """The mean and its interval in the score's unit, such as `47.1 ± 2.5`."""
        of_share = OF_A_DIFFERENCE_OF_SHARES if is_difference else OF_A_SHARE
        margins = self.margins(
            of_share if score.is_share else UNLIMITED, score.factor, score.digits
        )
        return f"{number(self.mean, score)} {margins}".strip()


def number(value: float, score: Score) -> str:
    """A stored value as every table writes it: a share in per cent."""
    return rounded(score.factor * value, score.digits)


def in_a_sentence(value: float, score: Score) -> str:
    """The same number with its unit, such as `47.1%`."""
    return number(value, score) + "%" * score.is_share


def rounded(value: float, digits: str) -> str:
    """A large value loses its decimals, and a huge one gets an exponent."""
    size = abs(value)
    return f"{value:{digits if size < 9999.5 else ',.0f' if size < 1e9 else '.2g'}}"


def with_unit(name: str, score: Score) -> str:
    return name + " (%)" * score.is_share


def estimate(by_seed: Mapping[int, float]) -> Estimate | None:
    """The mean, with Student's interval: t(0.975, n - 1) x s / sqrt(n)."""
    values, n = list(by_seed.values()), len(by_seed)
    if not n:
        return None
    if not all(map(isfinite, values)):
        return Estimate(sum(values), None, n)
    if n < SEEDS_FOR_AN_INTERVAL:
        return Estimate(fmean(values), None, n)
    from scipy.special import stdtrit  # it is slow to import, and most processes never get here

    return Estimate(fmean(values), float(stdtrit(n - 1, 0.975)) * standard_error(values), n)


def standard_error(values: Sequence[float]) -> float:
    """It is computed around the first value, so that equal values give exactly 0."""
    shifted, n = [value - values[0] for value in values], len(values)
    mean = fmean(shifted)
    return hypot(*(value - mean for value in shifted)) / sqrt(n * (n - 1))


def paired_difference(first: Mapping[int, float], second: Mapping[int, float]) -> Estimate | None:
    """`first` less `second`, seed by seed. A seed that only one of them has is left out."""
    return estimate({seed: first[seed] - second[seed] for seed in first if seed in second})
