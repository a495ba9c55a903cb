"""Runs a study's cells again, and further seeds where it needs their spread, for a verdict."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import count, islice
from typing import NamedTuple

from flray.config.expansion import Variant
from flray.escaping import one_line
from flray.grid.cells import Cell
from flray.sharing.comparing import SeedSpread, numbers, omission, unequal
from flray.sharing.study import CellEnd, RunOrigin, StudyCell

log = logging.getLogger(__name__)

SEEDS_FOR_A_SPREAD = (1, 5, 20)
"""A setting gets the next number of seeds only while one of its cells is in doubt."""


class Agreement(Enum):
    BITS = "the bits agree"
    SPREAD = "within the spread"
    STATUS = "no result, as in the file"
    DIFFERS = "DIFFERS"
    UNKNOWN = "cannot tell"


class Rerun(NamedTuple):
    outcome: CellEnd
    origin: RunOrigin


RunVariants = Callable[[list[Variant]], list[Rerun]]


@dataclass(eq=False)
class CheckedCell:
    entry: StudyCell
    variant: Variant
    cell: Cell
    found: CellEnd | None = None
    agreement: Agreement | None = None
    """None while it is in doubt."""
    detail: str = ""
    is_noisy: bool = False
    """No two of its runs give the same model."""

    def settle(self, agreement: Agreement, detail: str = "") -> None:
        self.agreement, self.detail = agreement, one_line(detail)


def judge(cells: list[CheckedCell], run: RunVariants) -> None:
    """Gives each cell its agreement."""
    for each in cells:
        if reason := each.cell.incompatibility:
            _compare_status(each, CellEnd(status="not_applicable", reason=reason))
    due = [each for each in cells if not each.agreement]
    should_repeat = []
    for each, rerun in zip(due, run([each.variant for each in due]), strict=True):
        mechanism = each.cell.config.mechanism
        each.is_noisy = bool(mechanism and mechanism.seed is None and mechanism.noise != 0)
        is_promised = each.entry.origin.promises_the_bits_of(rerun.origin)
        _compare_status(each, rerun.outcome)
        if not each.agreement:
            _compare_bits(each, rerun.outcome, is_promised)
        if not each.agreement and is_promised and not each.is_noisy:
            should_repeat.append(each)
    if should_repeat:
        log.info("Running the cells that differ once more, to see whether they are repeatable.")
    for each, rerun in zip(should_repeat, run([e.variant for e in should_repeat]), strict=True):
        _compare_repeat(each, rerun.outcome)
    _compare_spreads(due, run)


def _compare_status(checked: CheckedCell, found: CellEnd) -> None:
    expected, checked.found = checked.entry.expected, found
    told = f"{expected.status} in the file, {found.status} here. {found.reason}"
    if found.status == "failed" and expected.status == "finished":  # it may lack memory here
        checked.settle(Agreement.UNKNOWN, told)
    elif found.status != expected.status:
        checked.settle(Agreement.DIFFERS, told)
    elif found.status != "finished":
        checked.settle(Agreement.STATUS, f"{found.status.replace('_', ' ')}: {found.reason}")


def _compare_bits(checked: CheckedCell, found: CellEnd, is_promised: bool) -> None:
    expected = checked.entry.expected
    if expected.model_sha256 != found.model_sha256:
        return
    if lacking := omission(expected, [found], checked.cell.config.task.scorecard):
        checked.settle(Agreement.DIFFERS, lacking)
    elif is_promised and (expected.finding, expected.doubts) != (found.finding, found.doubts):
        checked.settle(Agreement.DIFFERS, f"here the search says: {found.finding}")
    elif is_promised and (flags := {*expected.flags} ^ {*found.flags}):
        checked.settle(Agreement.DIFFERS, f"only one of the two has the flag {min(flags)}")
    elif not unequal(expected, found):
        checked.settle(Agreement.BITS)


def _compare_repeat(checked: CheckedCell, second: CellEnd) -> None:
    """On the author's processor and libraries, what repeats here must be what the file has."""
    expected, first = checked.entry.expected, checked.found
    assert first
    if second.model_sha256 != first.model_sha256:
        checked.is_noisy = True
        return
    varying, same = set(unequal(first, second)), "on the same processor and versions"
    if wrong := [number for number in unequal(expected, first) if number not in varying]:
        given, own = numbers(expected)[wrong[0]], numbers(first).get(wrong[0], "missing")
        checked.settle(Agreement.DIFFERS, f"{wrong[0]} is {given} in the file and {own} {same}")
    elif expected.model_sha256 != first.model_sha256:
        checked.settle(Agreement.DIFFERS, f"it gives another model {same}")


class _Seeds:
    """The cells of one setting, and the runs that show its spread."""

    def __init__(self, cells: list[CheckedCell]) -> None:
        self.cells = cells
        self.runs = _finished(each.found for each in cells)
        self._used = {each.cell.config.seed for each in cells}

    def in_doubt(self) -> list[CheckedCell]:
        return [each for each in self.cells if not each.agreement]

    def further(self, total: int, supply: Iterator[int]) -> list[Variant]:
        unused = (seed for seed in supply if seed not in self._used)
        seeds = list(islice(unused, max(total - len(self._used), 0)))
        self._used |= {*seeds}
        own = self.in_doubt()[0].variant
        return [
            replace(
                own,
                coordinates=own.coordinates | {"seed": seed},
                config=own.config.model_copy(update={"seed": seed}),
            )
            for seed in seeds
        ]

    def compare(self, is_last: bool) -> None:
        doubtful = self.in_doubt()
        spread = SeedSpread(self.runs, doubtful[0].cell.config.task.scorecard)
        noisy = [each.entry.expected for each in doubtful if each.is_noisy]
        of_mean = next(spread.misses_under_noise(noisy), None)
        misses = {}
        for each in doubtful:
            assert each.found
            expected = each.entry.expected
            own = (
                next(spread.misses_under_noise([expected]), of_mean and f"on average, {of_mean}")
                if each.is_noisy
                else next(spread.misses(expected, each.found), None)
            )
            misses[each] = omission(expected, self.runs, spread.scorecard) or own
        if any(misses.values()) and not is_last:
            return
        for each, miss in misses.items():
            why = "its noise is secret" if each.is_noisy else "another processor or version"
            why += f"; {spread}" * (len(self.runs) > 1)
            each.settle(Agreement.DIFFERS if miss else Agreement.SPREAD, miss or why)


def _compare_spreads(cells: list[CheckedCell], run: RunVariants) -> None:
    by_setting: dict[tuple[str, ...], list[CheckedCell]] = {}
    for each in cells:
        by_setting.setdefault(each.entry.setting, []).append(each)
    settings = list(map(_Seeds, by_setting.values()))
    supply = count()  # shared, since two cases may differ only in their seed
    for total in SEEDS_FOR_A_SPREAD:
        settings = [each for each in settings if each.in_doubt()]
        further = [each.further(total, supply) for each in settings]
        if wanted := [variant for variants in further for variant in variants]:
            log.info("Running %d further seeds, to measure their spread.", len(wanted))
        reruns = iter(run(wanted))
        for seeds, variants in zip(settings, further, strict=True):
            seeds.runs += _finished(rerun.outcome for rerun in islice(reruns, len(variants)))
            seeds.compare(is_last=total == SEEDS_FOR_A_SPREAD[-1])


def _finished(outcomes: Iterable[CellEnd | None]) -> list[CellEnd]:
    return [each for each in outcomes if each and each.status == "finished"]
