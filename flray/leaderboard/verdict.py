"""What a challenge says of the newcomer in one setting."""

from collections.abc import Callable, Iterator

from flray.leaderboard.board import Board
from flray.leaderboard.breaking import BROKEN, Blow, bisect
from flray.leaderboard.challenge import CHALLENGER
from flray.leaderboard.record import CellKey
from flray.leaderboard.table import rows_of, share, unplanted
from flray.report.estimates import METHOD, SEEDS_FOR_AN_INTERVAL, in_a_sentence, number
from flray.report.significance import p_at_most
from flray.report.standings import Standing, standings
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
    facet = board.facet()
    table = standings(facet)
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
        score, found = facet.headline, test.difference
        difference = "+" * (found.mean > 0) + found.text(score, is_difference=True)
        p = "no test" if test.adjusted_p is None else p_at_most(test.adjusted_p)
        yield (
            f"Beside the best rival, {best.defense}, its worst case is {difference}"
            f"{' points' * score.is_share}, paired over {found.seeds} seeds ({p})."
        )
    backdoors = standings(facet, SUCCESS_RATE)
    if _own(backdoors).rank:
        yield f"Against backdoors it {_place(_own(backdoors), backdoors)}."


def verdict_lines(board: Board, save: SaveReplay) -> Iterator[str]:
    setting, found = board.setting, bisect(board, CHALLENGER)
    start, score = f"Verdict for {setting.name}:", setting.headline
    if not (home := found.at_home):
        yield f"{start} none, since that takes its results without attack and under one."
        return
    limit = f"{100 * BROKEN:g}" + (" points" if score.is_share else "%")
    word = "BROKEN" if home.breaks else "not broken"
    yield f"{start} {word}. {_told(board, home)}"
    yield from _if_useless(board)
    if blow := found.breaking:
        below = f", and not at {share(board, found.held.attackers)}" if found.held else ""
        yield f"  Breaking point: it loses {limit} at {share(board, blow.attackers)}{below}."
    else:
        blow = found.held or home
        yield f"  Breaking point: no attack took {limit}, up to {share(board, blow.attackers)}."
    if blow is not home:
        yield f"  {_told(board, blow)}"
    yield from _explained(board, blow.keys, score, save)
    backdoor = _own(standings(board.facet(), SUCCESS_RATE))
    if rate := backdoor.worst.reading.estimate:
        attack = backdoor.worst.row
        told = f"  Backdoor: {attack} succeeds on {number(rate.mean, SUCCESS_RATE)}% of its inputs."
        anyway = unplanted(board, CHALLENGER)
        yield told + f" A learnt trigger that nobody planted succeeds on {anyway}%." * bool(anyway)
        keys = board.keys(CHALLENGER, attack, len(backdoor.by_seed))
        yield from _explained(board, keys, SUCCESS_RATE, save)


def _if_useless(board: Board) -> Iterator[str]:
    """A defence that hardly learns has little for an attack to take."""
    setting, score = board.setting, board.setting.headline
    keys = {each: board.keys(each, setting.clean or "") for each in setting.variants}
    means = {each: m for each in keys if (m := board.mean(keys[each], score.name)) is not None}
    best = max(means, key=lambda each: score.sign * means[each])
    most = BROKEN * (1 if score.is_share else abs(means[best]))
    if score.sign * (means[best] - means[CHALLENGER]) >= most:
        yield (
            f"  It FAILS WITHOUT ANY ATTACK: its {score.in_a_sentence} is "
            f"{number(means[CHALLENGER], score)}, where {best}'s is {number(means[best], score)}."
        )


def _own(table: list[Standing]) -> Standing:
    return next(each for each in table if each.defense == CHALLENGER)


def _place(own: Standing, table: list[Standing]) -> str:
    level = [each.defense for each in table if each.rank == own.rank and each is not own]
    shared = f", level with {', '.join(level)}" * bool(level)
    return f"ranks {own.rank} of {sum(bool(each.rank) for each in table)}{shared}"


def _told(board: Board, blow: Blow) -> str:
    score, record = board.setting.headline, board.record
    start = f"With {blow.attackers} of {record.clients} clients attacking,"
    after = board.mean(blow.keys, score.name)
    if blow.harm is None or after is None:
        reason = next(filter(None, (record.cells[key].reason for key in blow.keys)), "")
        return f"{start} it does not run under {blow.attack}: {reason}"
    before = board.mean(board.all_seeds(CHALLENGER, board.setting.clean or ""), score.name) or 0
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
