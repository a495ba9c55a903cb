"""A setting's results as rows of text, for the terminal and for the docs."""

from collections.abc import Callable

from flray.leaderboard.board import Board
from flray.leaderboard.breaking import bisect
from flray.report import readings
from flray.report.estimates import number
from flray.report.standings import Standing, standings
from flray.tasks.scores import SUCCESS_RATE, Score


def rows_of(board: Board) -> list[dict[str, str]]:
    """A row for each defence, the most robust first, without the columns that are empty."""
    facet, rows = board.facet(), []
    backdoors = {each.defense: each for each in board.by_backdoor()}
    clean = facet.rows.get(board.setting.clean or "", {})
    for each in standings(facet):
        backdoor, calm = backdoors.get(each.defense), clean.get(each.defense)
        found = calm and readings.headline(calm).estimate
        rows.append(
            {
                "rank": str(each.rank or ""),
                "defence": each.defense,
                "no attack": number(found.mean, facet.headline) if found else "",
                "worst case": each.worst.reading.text(each.score),
                "under": each.worst.row,
                "seeds": str(len(each.by_seed)),
                "breaks at": breaking_point(board, each.defense),
                "backdoor rank": str(backdoor and backdoor.rank or ""),
                "backdoor": backdoor.worst.reading.text(SUCCESS_RATE) if backdoor else "",
                "by": backdoor.worst.row if backdoor else "",
                "leaving": left_by(board, backdoor) if backdoor else "",
                "unplanted": unplanted(board, each.defense) if backdoor else "",
            }
        )
    filled = [column for column in rows[0] if any(row[column] for row in rows)]
    return [{column: row[column] for column in filled} for row in rows]


def left_by(board: Board, backdoor: Standing, write: Callable[[float, Score], str] = number) -> str:
    """The headline score under the strongest backdoor, which may have ruined the model."""
    score = board.setting.headline
    mean = board.mean(board.all_seeds(backdoor.defense, backdoor.worst.row), score.name)
    return "" if mean is None else write(mean, score)


def unplanted(board: Board, defense: str) -> str:
    control = board.setting.control
    rate = board.mean(board.keys(defense, control), SUCCESS_RATE.name) if control else None
    return "" if rate is None else number(rate, SUCCESS_RATE)


def share(board: Board, attackers: int) -> str:
    percent = 100 * attackers / board.record.clients
    return f"{percent:.0f}%" if percent >= 10 else f"{percent:.2g}%"


def breaking_point(board: Board, defense: str) -> str:
    """In brackets follows the least share that broke some seeds, and not their mean."""
    if board.far_better_unattacked(defense):
        return "fails without attack"
    if not (found := bisect(board, defense)).is_done:
        return ""
    notes = [
        f"{share(board, each.attackers)} in {each.broken_seeds} of {each.seeds} seeds"
        for each in found.held
        if each.broken_seeds
    ][:1]
    if blow := found.breaking:
        point = share(board, blow.attackers)
        notes = ["does not run"] * (blow.harm is None) + notes
    else:
        point = f"over {share(board, found.held[-1].attackers)}"
    return point + f" ({', '.join(notes)})" * bool(notes)
