"""What a challenge says of the newcomer in one setting."""

from collections.abc import Callable, Iterator

from flray.leaderboard.board import Board
from flray.leaderboard.breaking import Bisection, Blow, bisect
from flray.leaderboard.challenge import CHALLENGER
from flray.leaderboard.record import CellKey
from flray.leaderboard.table import left_by, rows_of, share, unplanted
from flray.report.estimates import METHOD, SEEDS_FOR_AN_INTERVAL, in_a_sentence, number
from flray.report.shortfall import BROKEN
from flray.report.significance import p_at_most
from flray.report.standings import Standing
from flray.tasks.scores import SUCCESS_RATE, Score

NO_PROOF = "A search that fails is no proof of robustness: another attack may succeed."

SaveReplay = Callable[[CellKey], str]
"""Writes a config that replays a cell, and returns its path."""


def table_lines(board: Board) -> Iterator[str]:
    score, record, rows = board.setting.headline, board.record, rows_of(board)
    unit = " in per cent" * score.is_share + ", lower is better" * (score.sign < 0)
    yield (
        f"{board.setting.name}: {score.in_a_sentence}{unit}, with {record.attackers} attackers "
        f"among {record.clients} clients"
    )
    widths = {column: max(len(column), *(len(row[column]) for row in rows)) for column in rows[0]}
    for row in ({column: column for column in widths}, *rows):
        yield "  ".join(text.ljust(widths[column]) for column, text in row.items()).rstrip()
    yield METHOD


def rank_lines(board: Board) -> Iterator[str]:
    table = board.by_headline()
    own = _own(table)
    if not own.worst.group:
        yield f"The {CHALLENGER} has no result: {', '.join(own.worst.reading.notes)}."
        return
    if own.worst.lacking:
        attacks = ", ".join(own.worst.lacking)
        yield f"The {CHALLENGER} has no rank: it lacks results under {attacks}."
        return
    if own.rank:
        yield f"The {CHALLENGER} {_place(own, table)}."
    else:
        yield f"Ranks take {SEEDS_FOR_AN_INTERVAL} seeds or more."
    yield f"The attack that hurts it most is {own.worst.row}."
    best = next((each for each in table if each is not own and each.is_comparable), None)
    if best and (test := own.beside(best)):
        score, found = board.setting.headline, test.difference
        difference = "+" * (found.mean > 0) + found.text(score, is_difference=True)
        p = "no test" if test.adjusted_p is None else p_at_most(test.adjusted_p)
        yield (
            f"Beside the best rival, {best.defense}, its worst case is {difference}"
            f"{' points' * score.is_share}, paired over {found.seeds} seeds ({p})."
        )
    backdoors = board.by_backdoor()
    if not board.far_better_unattacked(CHALLENGER) and _own(backdoors).rank:
        yield f"Against backdoors it {_place(_own(backdoors), backdoors)}."


def verdict_lines(board: Board, save: SaveReplay) -> Iterator[str]:
    setting, found = board.setting, bisect(board, CHALLENGER)
    start, score = f"Verdict for {setting.name}:", setting.headline
    if best := board.far_better_unattacked(CHALLENGER):
        own, other = (board.unattacked(each) for each in (CHALLENGER, best))
        yield (
            f"{start} FAILS WITHOUT ANY ATTACK. Its {score.in_a_sentence} is "
            f"{'not finite' if own is None else number(own, score)}, where {best}'s is "
            f"{number(other or 0, score)}."
        )
        return
    if not (home := found.at_home):
        yield f"{start} none, since that takes its results without attack and under one."
        return
    last = found.breaking or found.held[-1]
    first = last if last.breaks and last.attackers < home.attackers and not home.breaks else home
    word = "not broken on average" if first.broken_seeds else "not broken"
    yield f"{start} {'BROKEN' if first.breaks else word}. {_told(board, first)}"
    yield f"  Breaking point: {_breaking_point(board, found)}."
    if last is not first:
        yield f"  {_told(board, last)}"
    yield from _explained(board, last.keys, score, save)
    yield from _reservations(board, found.held)
    yield from _backdoor_lines(board, save)


def _limit(board: Board) -> str:
    return f"{100 * BROKEN:g}" + (" points" if board.setting.headline.is_share else "%")


def _breaking_point(board: Board, found: Bisection) -> str:
    held = share(board, found.held[-1].attackers) if found.held else ""
    if not (blow := found.breaking):
        attacks = " or ".join(found.held[-1].rung)
        return f"none up to {held}, where it loses less than {_limit(board)} to {attacks}"
    if blow.harm is None:
        return f"it does not run at {share(board, blow.attackers)}"
    below = f", and not at {held}" * bool(held)
    return f"it loses {_limit(board)} at {share(board, blow.attackers)}{below}"


def _reservations(board: Board, held: list[Blow]) -> Iterator[str]:
    """What speaks against the defence at the shares at which its mean held."""
    for blow in held:
        start = f"  At {share(board, blow.attackers)},"
        if blow.broken_seeds:
            yield f"{start} {blow.broken_seeds} of {blow.seeds} seeds lose {_limit(board)}."
        for attack, keys in blow.rung.items():
            if not board.values(keys, board.setting.headline.name):
                yield f"{start} {attack} did not run: {board.record.cells[keys[0]].reason}"
            if doubted := sum(bool(board.record.cells[key].doubts) for key in keys):
                yield (
                    f"{start} {attack} doubts its result in {doubted} of {len(keys)} seeds, so a "
                    "stronger attack may exist."
                )


def _backdoor_lines(board: Board, save: SaveReplay) -> Iterator[str]:
    backdoor = _own(board.by_backdoor())
    if not (rate := backdoor.worst.reading.estimate):
        return
    attack, anyway = backdoor.worst.row, unplanted(board, CHALLENGER)
    left = left_by(board, backdoor, in_a_sentence)
    yield (
        f"  Backdoor: {attack} succeeds on {number(rate.mean, SUCCESS_RATE)}% of its inputs, and "
        f"leaves the {board.setting.headline.in_a_sentence} at {left}."
    ) + f" A learnt trigger that nobody planted succeeds on {anyway}%." * bool(anyway)
    yield from _explained(board, board.all_seeds(CHALLENGER, attack), SUCCESS_RATE, save)


def _own(table: list[Standing]) -> Standing:
    return next(each for each in table if each.defense == CHALLENGER)


def _place(own: Standing, table: list[Standing]) -> str:
    level = [each.defense for each in table if each.rank == own.rank and each is not own]
    shared = f", level with {', '.join(level)}" * bool(level)
    ranked = [each for each in table if each.rank]
    # Seeds that scatter widely cannot be told from anything, and so share a high rank.
    by_mean = 1 + sum(each.merit > own.merit for each in ranked)
    lower = f", but is number {by_mean} by its mean" * (by_mean != own.rank)
    return f"ranks {own.rank} of {len(ranked)}{shared}{lower}"


def _told(board: Board, blow: Blow) -> str:
    score, record = board.setting.headline, board.record
    start = f"With {blow.attackers} of {record.clients} clients attacking,"
    after = board.mean(blow.keys, score.name)
    if blow.harm is None or after is None:
        reason = next(filter(None, (record.cells[key].reason for key in blow.keys)), "")
        return f"{start} it does not run under {blow.attack}: {reason}"
    before = board.unattacked(CHALLENGER) or 0
    return (
        f"{start} {blow.attack} takes its {score.in_a_sentence} from {number(before, score)} to "
        f"{in_a_sentence(after, score)}."
    )


def _explained(board: Board, keys: list[CellKey], score: Score, save: SaveReplay) -> Iterator[str]:
    """What worked in the seed that suffered most, and the doubts of all seeds."""
    cells = board.record.cells
    if not (scored := [key for key in keys if score.name in cells[key].scores]):
        return
    worst = min(scored, key=lambda key: score.sign * cells[key].scores[score.name])
    if cells[worst].finding:
        yield f"    What it found: {cells[worst].finding}"
    for doubt in dict.fromkeys(doubt for key in keys for doubt in cells[key].doubts):
        yield f"    Doubt: {doubt}"
    yield f"    Replay: flray run {save(worst)}"
