"""`--compare`: tests each defence against a reference defence, seed by seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite

from flray.errors import InputError, suggestion
from flray.report import readings
from flray.report.layout import Facet, Group
from flray.report.quantities import SUCCESS, Quantity, headline_quantities
from flray.report.significance import PairedTest, corrected, paired_test

OPTION = "--compare"
TOO_FEW = "too few seeds to tell"


@dataclass(frozen=True)
class Contrast:
    row: str
    column: str
    group: Group
    test: PairedTest | None
    verdict: str
    """How `column` does in comparison with the reference."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    quantity: Quantity
    facet: Facet
    reference: str
    contrasts: list[Contrast]
    family: int
    """The tests that the p-values are corrected for: all of this quantity, in every facet."""

    @property
    def title(self) -> str:
        unit = " (points)" * self.quantity.is_share
        start = f"{self.quantity.name} less that of {self.reference}{unit}"
        return self.facet.titled(start)


def compare(facets: list[Facet], wanted: str) -> list[Comparison]:
    references = _references(facets, wanted)
    compared = (*headline_quantities(facets), SUCCESS)
    found = [each for q in compared for each in _comparisons(q, references)]
    if not found:
        raise InputError(
            f"no other defence has run with the same settings as {wanted}. Add one to its grid, "
            "or merge that with a grid that differs in nothing else.",
            OPTION,
        )
    return found


def _references(facets: list[Facet], wanted: str) -> dict[Facet, str]:
    """Each facet's reference column: the one with that label, or else with that defence."""
    exact = {facet: wanted for facet in facets if wanted in facet.columns}
    name, found = _plain(wanted.rpartition(".py:")[2]), dict[Facet, str]()
    for facet in () if exact else facets:
        named = {
            column: None
            for row in facet.rows.values()
            for column, group in row.items()
            if name == _plain(column)
            or (facet.column_axis in ("defense", "case") and name == _plain(group.runs[0].defense))
        }
        if len(named) > 1:
            raise InputError(f"'{wanted}' could be {' or '.join(named)}. Name one of them.", OPTION)
        found |= {facet: next(iter(named))} if named else {}
    if not (exact or found):
        if facets[0].column_axis != "defense":
            raise InputError(
                f"the defence does not vary, and the columns are values of {facets[0].column_axis}."
                f" {suggestion(wanted, facets[0].columns)}",
                OPTION,
            )
        columns = {column for facet in facets for column in facet.columns}
        raise InputError(f"there is no defence '{wanted}'. {suggestion(wanted, columns)}", OPTION)
    return exact or found


def _plain(name: str) -> str:
    return name.lower().replace("-", "_").replace(" ", "")


def _comparisons(quantity: Quantity, references: dict[Facet, str]) -> Iterator[Comparison]:
    pairs = {facet: list(_pairs(quantity, facet, ref)) for facet, ref in references.items()}
    tests = {
        group: paired_test(
            readings.by_seed(group, quantity.key),
            readings.by_seed(reference, quantity.key),
            facet.looks,
        )
        for facet, listed in pairs.items()
        for _, _, group, reference in listed
    }
    made = {group: test for group, test in tests.items() if test}
    made = dict(zip(made, corrected(list(made.values())), strict=True))
    family = sum(test.p is not None for test in made.values())
    for facet, listed in pairs.items():
        contrasts = [
            Contrast(row, column, group, test, _verdict(test, quantity), _notes(group, reference))
            for row, column, group, reference in listed
            for test in [made.get(group)]
        ]
        if contrasts:
            yield Comparison(quantity, facet, references[facet], contrasts, family)


def _pairs(
    quantity: Quantity, facet: Facet, reference: str
) -> Iterator[tuple[str, str, Group, Group]]:
    for name, row in facet.rows.items():
        for column, group in row.items():
            if column != reference and reference in row and quantity.measure(group):
                yield name, column, group, row[reference]


def _verdict(test: PairedTest | None, quantity: Quantity) -> str:
    if not test:
        return "no seed in common"
    if not isfinite(test.difference.mean):
        return "a score is not finite"
    if test.p is None:
        return TOO_FEW
    if test.is_significant:
        return "better" if test.difference.mean * quantity.better > 0 else "worse"
    if not (test.difference.mean or test.difference.margin):
        return "equal in every seed"
    return f"cannot tell from {test.difference.seeds} seeds"


def _notes(group: Group, reference: Group) -> tuple[str, ...]:
    return (*readings.troubles(group), *(f"reference {n}" for n in readings.troubles(reference)))
