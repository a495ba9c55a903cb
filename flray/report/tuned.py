"""The table of the values that tuning chose."""

from flray.report.layout import Facet
from flray.report.tables import Table

AT_THE_EDGE = "at the edge of its range: a better value may lie beyond"
METHOD = "Chosen on the holdout, with other seeds than those reported."


def tuned_table(facets: list[Facet]) -> Table | None:
    rows: dict[tuple[str, ...], None] = {}
    for group in (group for facet in facets for group in facet.groups):
        for each in group.runs[0].tuned:
            is_attack = each["key"].startswith("attack.")
            own = {
                a: v for a, v in group.labels.items() if is_attack or a.split(".")[0] != "attack"
            }
            whose = ", ".join(f"{axis}={label}" for axis, label in own.items())
            within = f"{each['low']} to {each['high']}"
            rows[whose, each["key"], within, str(each["value"]), AT_THE_EDGE * each["edge"]] = None
    head = ["for", "parameter", "range", "chosen", "warning"]
    return Table("Tuned values", head, list(rows), "tuned", METHOD) if rows else None
