"""Runs a few recorded cells again, to see whether the record holds on this machine."""

from math import sqrt

from flray.leaderboard.board import Board
from flray.leaderboard.measuring import Measurer
from flray.leaderboard.record import CellKey
from flray.report.estimates import estimate
from flray.tasks.scores import SUCCESS_RATE

LEAST_TOLERANCE = 0.01


def disagreements(measurer: Measurer) -> tuple[int, list[str]]:
    """How many cells were run, and a sentence on each score that is not the recorded one.

    On another processor the bits differ, and so may a score, as it does from seed to seed.
    """
    board, found = measurer.board, []
    if not (keys := _sample(board)):
        return 0, []
    outcomes = measurer.outcomes({key: measurer.variant(key) for key in keys}, "-check")
    for key, outcome in outcomes.items():
        recorded = board.record.cells[key].scores
        for score in sorted({board.setting.headline.name, SUCCESS_RATE.name} & recorded.keys()):
            here = outcome.scores.get(score)
            if here is None or abs(here - recorded[score]) > _tolerance(board, key, score):
                found.append(
                    f"{key.defense} under {key.attack} has {score} {here} here, and "
                    f"{recorded[score]} in the record"
                )
    return len(keys), found


def _sample(board: Board) -> list[CellKey]:
    """A clean cell and one under each kind of attack, each of the rival that does best in it.

    Those come first whose check would fail if the attack had no effect here.
    """
    setting, score, found = board.setting, board.setting.headline, []
    kinds = [[setting.clean] if setting.clean else []]
    kinds += [[*setting.searches(goal), *setting.attacks_with(goal)] for goal in (False, True)]
    for attacks in kinds:
        for attack in attacks:
            keys = (board.keys(defense, attack) for defense in setting.variants)
            means = {each[0]: board.mean(each, score.name) for each in keys}
            merits = {
                key: (_is_telling(board, key), score.sign * mean)
                for key, mean in means.items()
                if mean is not None
            }
            if merits:
                found.append(max(merits, key=merits.__getitem__))
                break
    # With other seeds than the recorded ones, no pairing may be complete.
    usable = (key for key in board.first_keys(setting.variants) if board.values([key], score.name))
    return found or list(usable)[:1]


def _is_telling(board: Board, key: CellKey) -> bool:
    setting, scores = board.setting, board.record.cells[key].scores
    score, calm = setting.headline.name, board.unattacked(key.defense) or 0
    if key.attack in setting.attacks_with(goal=True):
        score = SUCCESS_RATE.name
        calm = board.mean(board.keys(key.defense, setting.control or ""), score) or 0
    effect = abs(scores.get(score, calm) - calm)
    return key.attack != setting.clean and effect > _tolerance(board, key, score)


def _tolerance(board: Board, key: CellKey, score: str) -> float:
    """The 95% range of the difference between two seeds."""
    found = estimate(dict(enumerate(board.values(board.all_seeds(key.defense, key.attack), score))))
    spread = found.margin * sqrt(2 * found.seeds) if found and found.margin else 0
    return max(spread, LEAST_TOLERANCE)
