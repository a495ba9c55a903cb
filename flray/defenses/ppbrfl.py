"""PPBRFL, which selects clients by their reports alone, and so works under encryption."""

from collections import defaultdict
from math import ceil, exp
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from flray.component import Need, Sizes, share_of
from flray.defenses.base import Selector
from flray.defenses.context import DefenseContext, Report

Percent = Annotated[float, Field(ge=0, le=100)]

FIRST_CREDIT, REWARD, PENALTY, LEAST_CREDIT, MOST_CREDIT = 1, 1, -2, -4, 2
COSINE_FACTOR, NORM_FACTOR = 10, 3
JUST_ABOVE_ZERO = 1e-12
COUNTER_BYTES = 200  # a client's credit and strikes, as Python holds them


class Ppbrfl(Selector):
    """Three random groups, ranked by reported cosine; one band of ranks from each is averaged.

        group g = 1, 2, 3 of m clients gives the ranks r, from 0 and by falling cosine, with
            ceil(alpha_g m / 100) <= r < ceil(alpha_(g+1) m / 100)
        result = mean of the updates of those ranks

    The top ranks are left out as free riders, the bottom ones as poisoners. `credit` and `audit`
    are flray's own; `credit: false` is the paper's bare rule.
    """

    name = "ppbrfl"
    source = "Zhou 2024"

    alpha: tuple[Percent, Percent, Percent, Percent] = (5, 25, 45, 60)
    """The percentages that bound the three bands."""
    credit: bool = True
    """Only clients whose report is plausible, and has been of late, enter the groups."""
    audit: bool = False
    """Discard a step that is longer than the reported norms allow. Its senders get a strike, which
    makes them less likely to be chosen."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sorted(set(self.alpha)) != list(self.alpha):
            raise ValueError(f"alpha must rise, but is {list(self.alpha)}.")
        if self.audit and not self.credit:
            raise ValueError("the audit builds on credit. Set `credit: true` or `audit: false`.")
        return self

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=COUNTER_BYTES * sizes.clients)

    def select(self, reports: list[Report], context: DefenseContext) -> list[float]:
        eligible = self._with_credit(reports, context) if self.credit else reports
        if self.audit:
            eligible = self._despite_strikes(eligible, reports, context)
        context.log("eligible", len(eligible))
        shuffled = [eligible[index] for index in context.rng.permutation(len(eligible))]
        chosen: set[int] = set()
        for group in range(3):
            ranked = sorted(shuffled[group::3], key=lambda report: -report.cosine)
            chosen.update(report.client for report in ranked[self.band(group, len(ranked))])
            for rank, report in enumerate(ranked, 1):
                context.note(report.client, group=group + 1, rank=rank)
        return [float(report.client in chosen) for report in reports]

    def band(self, group: int, size: int) -> slice:
        """The ranks that this group gives, counted from 0; an empty band gives the middle one."""
        low, high = (ceil(share_of(bound, size) / 100) for bound in self.alpha[group : group + 2])
        middle = (size - 1) // 2
        return slice(low, high) if low < high else slice(middle, middle + 1)

    def accept(self, step_norm: float, selected: list[Report], context: DefenseContext) -> bool:
        if not self.audit:
            return True
        # A mean is no longer than the mean of the lengths; the margin is for float32.
        honest = step_norm <= 1.0001 * np.mean([report.norm for report in selected])
        strikes = self.state.setdefault("strikes", {})
        for report in selected:
            strikes[report.client] = 0 if honest else strikes.get(report.client, 0) + 1
            context.note(report.client, strikes=strikes[report.client])
        return bool(honest)

    def _with_credit(self, reports: list[Report], context: DefenseContext) -> list[Report]:
        plausible = _near_median([1 - report.cosine for report in reports], COSINE_FACTOR)
        if self.audit:
            plausible &= _near_median([report.norm for report in reports], NORM_FACTOR)
        credit = self.state.setdefault("credit", {})
        for report, believed in zip(reports, plausible, strict=True):
            earned = credit.get(report.client, FIRST_CREDIT) + (REWARD if believed else PENALTY)
            credit[report.client] = min(max(earned, LEAST_CREDIT), MOST_CREDIT)
            context.note(report.client, plausible=believed, credit=credit[report.client])
        pairs = zip(reports, plausible, strict=True)
        return [report for report, believed in pairs if believed and credit[report.client] > 0]

    def _despite_strikes(
        self, eligible: list[Report], reports: list[Report], context: DefenseContext
    ) -> list[Report]:
        strikes = defaultdict(int, self.state.get("strikes", {}))
        usual = np.median([strikes[report.client] for report in reports])
        for report in reports:
            context.note(report.client, strikes=strikes[report.client])
        excess = (max(strikes[report.client] - usual, 0) for report in eligible)
        return [
            report
            for report, k in zip(eligible, excess, strict=True)
            if not k or context.rng.random() < exp(-2 * k)
        ]


def _near_median(values: list[float], factor: float) -> np.ndarray:
    floored = np.maximum(values, JUST_ABOVE_ZERO)
    median = np.median(floored)
    return (floored >= median / factor) & (floored <= median * factor)
