"""Breaking points, verdicts and the record's check, on boards whose scores are set by hand."""

import pytest

from flray.cli.challenge import challenge
from flray.errors import InputError
from flray.leaderboard import checking, verdict
from flray.leaderboard.board import Board
from flray.leaderboard.breaking import bisect
from flray.leaderboard.challenge import CHALLENGER
from flray.leaderboard.record import CellOutcome, SettingRecord
from flray.leaderboard.table import breaking_point, rows_of
from flray.report.standings import Order
from tests.leaderboard.test_board import FLIP, setting_of
from tests.tasks.test_own_task import ORDINAL

CLIENTS = {"count": 20, "attackers": 4}


@pytest.fixture(scope="module")
def setting():
    defenses = ["median", {"name": "fedavg", "as": CHALLENGER}]
    return setting_of(defenses, ["none", FLIP, "badnets"], clients=CLIENTS)


def scored(accuracy, success=0.5, **more):
    return CellOutcome(scores={"accuracy": accuracy, "success_rate": success}, **more)


def filled(setting, outcome_of):
    """A board with every cell that the breaking points ask for."""
    board = Board(setting, SettingRecord.blank(setting, 20, 4, ""))
    wanted = board.first_keys(setting.variants)
    while wanted:
        board.record.cells |= {key: outcome_of(key) for key in wanted}
        wanted = [key for each in setting.variants for key in bisect(board, each).wanted]
    return board


def flipped(setting, outcome_of):
    """Only the challenger under `flip` differs from 90%."""

    def outcome(key):
        return (key[:2] == (CHALLENGER, "flip") and outcome_of(key)) or scored(0.9)

    return filled(setting, outcome)


def told(board):
    return list(verdict.verdict_lines(board, lambda key: key.attack))


@pytest.mark.parametrize("task", ["classification", ORDINAL])
def test_bisection_finds_each_rung_in_two_further_steps(task):
    setting = setting_of(["median"], task=task, clients=CLIENTS)
    score = setting.headline
    shown = {1: "5%", 2: "10%", 3: "15%", 4: "20%", 5: "30%", 7: "40%", 9: "45%", 10: "over 45%"}
    for least, expected in shown.items():

        def outcome(key, least=least):
            harm = 0 if key.attack == "none" else 0.11 if key.attackers >= least else 0.07
            return CellOutcome(scores={score.name: 0.8 - score.sign * harm})

        board = filled(setting, outcome)
        assert breaking_point(board, "median") == expected
        assert sum(key.seed > 0 for key in board.record.cells) == 2 * 4


def test_a_defence_that_only_fewer_attackers_break_is_broken(setting):
    board = flipped(setting, lambda key: key.attackers == 2 and scored(0.1))
    assert told(board)[:2] == [
        "Verdict for small: BROKEN. With 2 of 20 clients attacking, flip takes its accuracy from "
        "90.0 to 10.0%.",
        "  Breaking point: it loses 10 points at 10%, and not at 5%.",
    ]


@pytest.mark.parametrize(("attackers", "share", "word"), [(4, 20, " on average"), (1, 5, "")])
def test_a_seed_that_breaks_is_named_though_the_mean_holds(setting, attackers, share, word):
    board = flipped(setting, lambda key: key[2:] == (attackers, 0) and scored(0.7))
    assert told(board)[0].startswith(f"Verdict for small: not broken{word}. ")
    assert f"  At {share}%, 1 of 3 seeds lose 10 points." in told(board)
    assert breaking_point(board, CHALLENGER) == f"over 45% ({share}% in 1 of 3 seeds)"


def test_the_verdict_gives_the_figure_of_the_table_where_seeds_were_added(setting):
    board = flipped(setting, lambda key: scored(0.85))
    board.record.cells |= dict.fromkeys(board.keys(CHALLENGER, "flip", 5)[3:], scored(0.1))
    while wanted := bisect(board, CHALLENGER).wanted:
        board.record.cells |= dict.fromkeys(wanted, scored(0.85))
    assert "BROKEN" in told(board)[0] and told(board)[0].endswith("from 90.0 to 55.0%.")


def test_doubts_are_told_for_the_shares_that_held(setting):
    doubted = scored(0.89, doubts=["It was still improving."])
    board = flipped(setting, lambda key: scored(0.1) if key.attackers > 4 else key.seed and doubted)
    assert any(
        each.startswith("  At 20%, flip doubts its result in 2 of 3") for each in told(board)
    )


def test_a_share_at_which_it_cannot_run_is_not_called_a_loss(setting):
    refused = CellOutcome("not_applicable", reason="It needs more updates.")
    board = flipped(setting, lambda key: refused if key.attackers > 4 else scored(0.89))
    assert told(board)[1] == "  Breaking point: it does not run at 30%."


def test_a_defence_does_not_hold_on_the_strength_of_attacks_that_never_ran(setting):
    refused = CellOutcome("not_applicable", reason="It cannot.")
    first = told(flipped(setting, lambda key: refused))[0]
    assert "not broken" not in first and first.endswith("does not run under flip: It cannot.")
    board = filled(setting, lambda key: refused if key.attack == "badnets" else scored(0.9))
    assert "  At 20%, badnets did not run: It cannot." in told(board)


def test_a_model_that_learns_nothing_gets_no_breaking_point_and_no_backdoor_rank(setting):
    board = filled(setting, lambda key: scored(0, 0) if key.defense == CHALLENGER else scored(0.9))
    rival, own = rows_of(board)
    assert (own["breaks at"], own["backdoor rank"]) == ("fails without attack", "")
    assert rival["backdoor rank"] == "1"
    assert "backdoor" not in " ".join(verdict.rank_lines(board))
    reported = {each.defense: each.rank for each in Order(board.facet()).by_backdoor}
    assert reported == {"median": 1, CHALLENGER: None}


def test_a_backdoor_is_shown_with_the_accuracy_that_it_leaves(setting):
    board = filled(setting, lambda key: scored(0.1, 1) if key.attack == "badnets" else scored(0.9))
    assert rows_of(board)[0]["leaving"] == "10.0"
    assert "100.0% of its inputs, and leaves the accuracy at 10.0%." in "".join(told(board))


def test_a_rank_that_is_shared_for_scattered_seeds_comes_with_the_place_by_the_mean(setting):
    board = flipped(setting, lambda key: key.seed == 1 and scored(0))
    assert next(verdict.rank_lines(board)).endswith("with median, but is number 2 by its mean.")


def test_the_check_takes_a_cell_that_would_show_an_attack_with_no_effect(setting):
    def outcome(key):
        harmed = {"median": (0.5, 0.9, 0.9), CHALLENGER: (0.5, 0.51, 0.52)}[key.defense][key.seed]
        return scored(harmed if key.attack == "flip" else 0.9)

    checked = checking._sample(filled(setting, outcome))
    assert [key.defense for key in checked if key.attack == "flip"] == [CHALLENGER]


def test_a_defence_without_a_name_is_told_so():
    with pytest.raises(InputError, match="needs a name"):
        challenge(" {f: 1}", [], True, None, [])
