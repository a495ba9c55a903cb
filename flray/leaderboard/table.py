"""A setting's results as rows of text, for the terminal and for the docs."""

from flray.leaderboard.board import Board
from flray.leaderboard.breaking import Bisection, bisect
from flray.report import readings
from flray.report.estimates import number
from flray.report.standings import standings
from flray.tasks.scores import SUCCESS_RATE


def rows_of(board: Board) -> list[dict[str, str]]:
    """A row for each defence, the most robust first, without the columns that are empty."""
    facet, setting = board.facet(), board.setting
    backdoors = {each.defense: each for each in standings(facet, SUCCESS_RATE)}
    clean, rows = facet.rows.get(setting.clean or "", {}), []
    for each in standings(facet):
        backdoor, calm = backdoors[each.defense], clean.get(each.defense)
        found = calm and readings.headline(calm).estimate
        rows.append(
            {
                "rank": str(each.rank or ""),
                "defence": each.defense,
                "no attack": number(found.mean, facet.headline) if found else "",
                "worst case": each.worst.reading.text(each.score),
                "under": each.worst.row,
                "seeds": str(len(each.by_seed)),
                "breaks at": breaking_point(board, bisect(board, each.defense)),
                "backdoor rank": str(backdoor.rank or ""),
                "backdoor": backdoor.worst.reading.text(SUCCESS_RATE),
                "by": backdoor.worst.row,
                "unplanted": unplanted(board, each.defense),
            }
        )
    filled = [column for column in rows[0] if any(row[column] for row in rows)]
    return [{column: row[column] for column in filled} for row in rows]


def unplanted(board: Board, defense: str) -> str:
    control = board.setting.control
    rate = board.mean(board.keys(defense, control), SUCCESS_RATE.name) if control else None
    return "" if rate is None else number(rate, SUCCESS_RATE)


def share(board: Board, attackers: int) -> str:
    percent = 100 * attackers / board.record.clients
    return f"{percent:.0f}%" if percent >= 10 else f"{percent:.2g}%"


def breaking_point(board: Board, found: Bisection) -> str:
    if not found.is_done:
        return ""
    if not (blow := found.breaking):
        assert found.held
        return f"over {share(board, found.held.attackers)}"
    return share(board, blow.attackers) + " (does not run)" * (blow.harm is None)
