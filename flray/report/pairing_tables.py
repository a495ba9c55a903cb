"""Tables for a paper with a row for each pairing, and several quantities side by side."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from flray.report import readings
from flray.report.estimates import METHOD, STATISTIC
from flray.report.layout import Facet, Group
from flray.report.maps import HeatMap
from flray.report.quantities import DETECTION, SUCCESS, Quantity, harm_quantity, headline_quantity
from flray.report.tables import Table, TableRow, with_best_of_each_column

OF_DETECTION = (
    "These score the defence as a detector of attackers, and not the model. An update is rejected "
    "if it has no weight in the step. Precision is the attackers' share of the rejected updates, "
    "and recall the rejected share of the attackers' updates. AUC is the chance that an attacker "
    "has less weight than an honest client of the same round. The rounds run from an attacker's "
    "first attack to its first rejection, both included."
)
DETECTION_HEADINGS = (
    *("detection precision (%)", "detection recall (%)", "detection AUC (%)"),
    *("rounds until caught", "honest rejected (%)"),
)


def backdoor_table(facet: Facet, maps: list[HeatMap]) -> Table | None:
    score = facet.headline
    headline, harm = headline_quantity(score), harm_quantity(score)
    drawn = {each.quantity: each for each in maps if each.facet is facet}
    if SUCCESS not in drawn:
        return None
    columns = {q.title: drawn[q] for q in (headline, SUCCESS)}
    if harm in drawn:
        clean = replace(SUCCESS, measure=readings.clean_rate, better=0)
        columns["Success on the clean model (%)"] = replace(drawn[SUCCESS], quantity=clean)
    title = f"{score.heading} beside backdoor success"
    return _table(facet, title, "backdoor", METHOD, columns, lambda group: group.is_targeted)


def detection_table(facet: Facet, maps: list[HeatMap]) -> Table | None:
    drawn: dict[Quantity, HeatMap] = {each.quantity: each for each in maps if each.facet is facet}
    named = zip(DETECTION_HEADINGS, DETECTION, strict=True)
    columns = {heading: drawn[quantity] for heading, quantity in named if quantity in drawn}
    method = f"{OF_DETECTION} Each is a {STATISTIC}. A rule that weighs no client is left out."
    return _table(facet, "Detection of attackers", "detection", method, columns, _is_judged)


def _is_judged(group: Group) -> bool:
    return any("attackers_rejected" in run.summary for run in group.finished)


def _table(
    facet: Facet,
    title: str,
    key: str,
    method: str,
    columns: Mapping[str, HeatMap],
    is_listed: Callable[[Group], bool],
) -> Table | None:
    """The best is marked among the rivals of each of the facet's rows."""
    rows: list[TableRow] = []
    for name, row in facet.rows.items():
        rivals: list[TableRow] = [
            [name, column, *(each.tile(each.quantity.measure(group)) for each in columns.values())]
            for column, group in row.items()
            if is_listed(group)
        ]
        rows += with_best_of_each_column(rivals)
    head = [facet.row_axis, facet.column_axis, *columns]
    return Table(facet.titled(title), head, rows, facet.keyed(key), method) if rows else None
