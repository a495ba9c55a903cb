"""The table of each defence's worst case, with the most robust defence first."""

from flray.report import readings
from flray.report.estimates import METHOD, SEEDS_FOR_AN_INTERVAL, with_unit
from flray.report.layout import Group
from flray.report.maps import HeatMap, Tile
from flray.report.quantities import SUCCESS, Quantity, harm_quantity, headline_quantity
from flray.report.standings import Order, Standing
from flray.report.tables import Table, with_best_of_each_column

ENCRYPTABLE = "could run encrypted"
SHARED = (
    "A rank is shared until a paired test over the seeds puts a defence below one of that rank."
)
UNTESTED = (
    f"Brackets give the order of the means, since a test takes {SEEDS_FOR_AN_INTERVAL} seeds."
)
LACKING = "A defence that lacks results has no rank."
HOLLOW = "A defence that falls far short of a rival without any attack has no backdoor rank."


def worst_client(group: Group) -> readings.Measurement | None:
    return readings.score(group.runs[0].scorecard.worst_client, group)


def ranking(order: Order, maps: list[HeatMap]) -> Table | None:
    """The table in the colours of the facet's `maps`, or None if there is nothing to rank."""
    facet, table = order.facet, order.by_headline
    if not facet.is_attacked or not (facet.row_axis == "attack" or facet.has_rivals):
        return None
    drawn = {each.quantity: each for each in maps if each.facet is facet}
    backdoors = {each.defense: each for each in order.by_backdoor}
    lines = [_line(order, each, backdoors[each.defense], drawn) for each in table]
    notes = [SHARED if any(each.rank for each in table) else UNTESTED]
    notes += [LACKING] * any(not each.is_comparable for each in table)
    notes += [HOLLOW] * (SUCCESS in drawn and any(each.is_hollow for each in order.by_backdoor))
    rows = with_best_of_each_column([list(line.values()) for line in lines])
    title, method = facet.titled("Worst case"), " ".join([METHOD, *notes])
    return Table(title, list(lines[0]), rows, facet.keyed("worst"), method, name_column=1)


def _line(
    order: Order, standing: Standing, backdoor: Standing, drawn: dict[Quantity, HeatMap]
) -> dict[str, Tile | str]:
    facet, column, worst = order.facet, standing.defense, standing.worst
    groups = [row[column] for row in facet.rows.values() if column in row]
    score, is_higher_better = facet.headline, facet.headline.sign > 0
    scale, harm = drawn[headline_quantity(score)], drawn.get(harm_quantity(score))
    extreme = f"{'lowest' if is_higher_better else 'highest'} {score.in_a_sentence}"
    line: dict[str, Tile | str] = {
        "rank": _rank(standing, order.by_headline),
        facet.column_axis: column,
        with_unit(extreme, score): scale.tile(worst.reading),
        f"under {facet.row_axis}": worst.row,
    }
    if harm:
        unattacked = next((group for group in groups if not group.is_attacked), None)
        clean = worst.group.baseline if worst.group else unattacked
        line[with_unit("no attack", score)] = scale.tile(
            readings.headline(clean) if clean else None
        )
        heading = "points " * score.is_share + ("lost" if is_higher_better else "added")
        line[heading] = harm.tile(readings.harm(worst.group) if worst.group else worst.reading)
    if SUCCESS in drawn:
        line["backdoor rank"] = _rank(backdoor, order.by_backdoor)
        line["highest success (%)"] = drawn[SUCCESS].tile(backdoor.worst.reading)
        line[f"of {facet.row_axis}"] = backdoor.worst.row
    if any(map(worst_client, facet.groups)):
        worst = readings.worst_case(facet, column, worst_client, score.sign)
        line[with_unit("worst honest client", score)] = scale.tile(worst.reading)
    if any(group.runs[0].private for group in facet.groups):
        kind = groups[0].runs[0].private
        line[ENCRYPTABLE] = kind if kind in ("no", "") else f"with {kind}"
    return line


def _rank(standing: Standing, table: list[Standing]) -> str:
    if standing.rank:
        return str(standing.rank)
    rivals = [each for each in table if each.is_comparable and not each.is_hollow]
    if not any(each is standing for each in rivals):
        return "–"
    return f"({1 + sum(each.merit > standing.merit for each in rivals)})"
