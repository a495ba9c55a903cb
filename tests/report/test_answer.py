"""The sentences that open a report, and its account of what was run."""

from dataclasses import replace
from math import nan

import pytest

from flray.report.answer import answer, gaps
from flray.report.conditions import conditions, knowledge
from flray.report.files import LONGEST_OVERVIEW, overview
from flray.report.layout import arrange
from flray.report.standings import Order
from flray.tasks.scores import Score, Scorecard
from tests.report.helpers import SETTINGS, history_of, run_of, seeds_of, study

GOOD, POOR = [0.8, 0.81, 0.82], [0.5, 0.52, 0.51]


def said(runs, case_keys=()):
    history = replace(history_of(runs), case_keys=case_keys)
    return " ".join(answer([Order(facet) for facet in arrange(history)]))


def pair(good=GOOD, poor=POOR, attack="ipm", **fields):
    return seeds_of(attack, poor, "fedavg", **fields) + seeds_of(attack, good, "median", **fields)


def backdoor(defense, rates, accuracy):
    goals = {"success_rate": "dba"}
    return [
        run_of("dba", defense, seed, accuracy, goals=goals, summary={"success_rate": rate})
        for seed, rate in enumerate(rates)
    ]


def test_a_clear_winner_is_named_with_its_worst_attack_and_its_lead():
    # The differences are 30, 29 and 31 points: s = 1, so t = 52 and p = 0.0004.
    runs = pair() + pair([0.9] * 3, [0.95] * 3, "none") + pair([0.85] * 3, [0.9] * 3, "alie")
    assert said(runs) == (
        "median does best: its worst-case accuracy is 81.0 ± 2.5% under ipm (90.0% without "
        "attack). It leads fedavg by 30.0 ± 2.5 points over 3 seeds, and paired tests put it "
        "ahead of that rival (corrected p ≤ 0.001)."
    )


def test_a_lead_within_the_noise_is_no_win():
    text = said(pair() + seeds_of("ipm", [0.7, 0.9, 0.8], "krum"))
    assert text.startswith("None is clearly best: the first is median, whose worst-case accuracy")
    assert text.endswith("Paired tests over 3 seeds cannot tell it from krum.")


@pytest.mark.parametrize(("seeds", "count"), [(1, "1 seed"), (2, "2 seeds")])
def test_few_seeds_claim_nothing(seeds, count):
    text = said(pair(GOOD[:seeds], POOR[:seeds]))
    assert text.startswith("median is ahead:") and f"rests on {count} and may be chance" in text
    assert said(pair(GOOD[:seeds], GOOD[:seeds])).startswith("fedavg and median are level")


def test_a_defence_that_failed_under_an_attack_does_not_win():
    runs = pair() + pair(attack="alie") + seeds_of("ipm", [0.99] * 3, "lucky")
    runs += seeds_of("alie", [0.99] * 3, "lucky", status="failed")
    assert said(runs).startswith("median does best") and "lack of results: lucky." in said(runs)
    assert gaps(history_of(runs)) == [
        "This grid is incomplete: 3 failed of 18 cells. Only finished ones count."
    ]
    alone = [run for run in runs if run.defense != "fedavg"]
    assert said(alone).startswith("For median, the") and "no rival" in said(alone)


def test_without_a_result_there_is_no_answer():
    runs = pair(attack="none") + pair(status="failed")
    assert said(runs) == "No cell under attack has a result, so there is no answer."


def test_without_an_attack_it_says_nothing_about_robustness():
    text = said(pair(attack="none"))
    assert text.startswith("median does best: its accuracy is 81.0 ± 2.5%. It leads fedavg by 30.0")
    assert text.endswith("Nobody attacked, so this says nothing about robustness.")


def test_one_defence_is_told_at_its_worst_and_not_at_its_easiest_setting():
    runs = [
        run_of(attack, accuracy=1 - share * size, labels={"attack": attack, "share": str(share)})
        for attack, size in (("ipm", 1), ("alie", 2))
        for share in (0.1, 0.4)
    ]
    assert said(runs) == (
        "For fedavg, the worst-case accuracy is 20.0% under alie at share=0.4. That rests on 1 "
        "seed, too few for an interval, and there is no rival to compare it with."
    )


def test_other_choices_of_the_defender_are_rivals_too():
    runs = [replace(r, defense="krum", labels={"algorithm": r.defense}) for r in pair()]
    assert said(runs).startswith("algorithm=median does best: its accuracy is 81.0 ± 2.5% under")


def test_the_winners_backdoor_is_not_hidden_and_decides_where_all_attacks_are_targeted():
    runs = backdoor("median", [0.9, 0.91, 0.92], 0.9) + backdoor("fedavg", [0.1, 0.1, 0.1], 0.85)
    assert said(runs).startswith("fedavg does best: its worst-case backdoor success is 10.0")
    assert "It leads median by 81.0 ± 2.5 points" in said(runs)
    assert said(runs + pair()).endswith(
        "Its worst-case backdoor success is 91.0 ± 2.5% under dba, against 10.0 ± 0.0% for fedavg."
    )


def test_an_error_is_best_when_lowest_and_a_diverged_rival_loses():
    card = Scorecard((Score("rmse", "lower", "RMSE"),))
    runs = [replace(r, scorecard=card, summary={"rmse": r.summary["accuracy"]}) for r in pair()]
    assert said(runs).startswith(
        "fedavg does best: its worst-case RMSE is 0.510 ± 0.025 under ipm."
    )
    runs[0].summary["rmse"] = nan
    assert said(runs).startswith("median does best") and "No rival has a finite" in said(runs)


def test_several_facets_count_the_wins_and_give_the_leaders_worst_anywhere():
    runs = pair(axes={"x": "a"}) + pair([0.8, 0.4, 0.9], axes={"x": "b"})
    runs += pair([0.1] * 3, axes={"x": "c"})
    assert said(runs) == (
        "median is ahead in 2 of the 3 settings, fedavg in 1. Paired tests put median ahead of "
        "every rival in 1 of them. Its worst-case accuracy is 10.0 ± 0.0% under ipm at x=c."
    )


def test_cases_are_rivals_only_if_they_pose_one_problem():
    labelled = (
        {"attack": "ipm", "case": "easy" if r.defense == "median" else "hard"} for r in pair()
    )
    runs = [replace(r, defense="krum", labels=own) for r, own in zip(pair(), labelled, strict=True)]
    assert said(runs, ("defense", "data.holdout")).startswith("case=easy does best")
    for key in ("clients.malicious", "data", "partition.alpha"):
        assert said(runs, (key,)).startswith(
            "For krum, the worst-case accuracy is 51.0 ± 2.5% under ipm at case=hard."
        )


@pytest.mark.parametrize("axes", [("algorithm", "share"), ("share", "algorithm")])
def test_the_order_of_the_axes_does_not_change_the_answer(axes):
    runs = [
        replace(r, defense="krum", labels={a: share if a == "share" else r.defense for a in axes})
        for share, good in (("0.1", [0.9] * 3), ("0.4", GOOD))
        for r in pair(good)
    ]
    assert said(runs).startswith("algorithm=median does best: its worst-case accuracy is 81.0")


def test_a_defence_that_ruins_the_model_is_not_simply_the_best_against_a_backdoor():
    runs = backdoor("ruinous", [0, 0, 0], 0.1) + backdoor("median", [0.5, 0.51, 0.52], 0.9)
    runs[-1].summary["accuracy"] = 0.91
    assert said(runs).startswith("ruinous does best on backdoor success, but not on accuracy: its")


def test_a_leader_that_lacks_results_somewhere_is_said_to():
    runs = pair(axes={"x": "a"}) + seeds_of("ipm", POOR, axes={"x": "b"})
    runs += seeds_of("ipm", GOOD, "median", axes={"x": "b"}, status="not_applicable")
    assert "It lacks results in 1 of the 2, where it may do worse." in said(runs)


def test_the_cell_that_an_attacked_one_starts_from_is_not_its_baseline():
    later = SETTINGS | {"init": "stored", "compression": "topk"}
    attacked = seeds_of("ipm", GOOD, settings=later)
    first = SETTINGS | {"init": "none", "compression": "none", "compression.error_feedback": "true"}
    runs = seeds_of("none", POOR, settings=first) + attacked
    assert "without attack" not in said(runs)
    assert "51.0% without attack" in said(seeds_of("none", POOR, settings=later) + attacked)
    told = conditions(history_of(runs))
    assert (told["First weights"], told["Compression"]) == (
        "random or a stored model",
        "none or topk",
    )


def test_what_was_run():
    other = {"partition.alpha": "1.0", "clients.malicious": "0.0", "clients.attackers": "[3, 7]"}
    other |= {"protocol": "gossip", "protocol.graph": "ring", "protocol.files": "[/home/me/a]"}
    runs = [
        run_of(attack, settings=SETTINGS | more, knowledge=f"{attack} was allowed to know all.")
        for attack, more in (("ipm", {}), ("alie", other))
    ]
    assert conditions(history_of(runs)) == {
        **{"Data": "mnist", "Split": "dirichlet (alpha 0.3 or 1.0)", "Model": "mlp"},
        **{"Clients": "20", "Attackers": "4 (20%) or 2 (10%)", "Rounds": "2", "Seeds": "1"},
        **{"Protocol": "rounds or gossip (graph ring)", "Encryption": "none", "Defence": "fedavg"},
    }
    assert knowledge(history_of(runs)) == [("ipm, alie", "all.")]


def test_the_overview_has_the_answer_and_as_many_ranks_as_fit():
    assert "| 1 | geometric_median | 90.1 ± 0.2 | ipm |" in overview(study(2))
    runs = [run for x in "abc" for run in study(12, axes={"x": x}).runs]
    assert LONGEST_OVERVIEW / 3 < len(overview(history_of(runs))) <= LONGEST_OVERVIEW
