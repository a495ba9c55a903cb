"""Seeds that are added in steps, and intervals that stay where a share can be."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from flray.leaderboard.seeds import in_doubt
from flray.report.estimates import OF_A_SHARE, estimate
from flray.report.layout import arrange
from flray.report.significance import benjamini_hochberg, paired_test
from flray.report.standings import standings
from flray.tasks.scores import SUCCESS_RATE
from tests.report.helpers import history_of, lines_of, run_of, seeds_of

LOOKS = (3, 5, 8)


def facet_of(runs):
    return arrange(replace(history_of(runs), looks=LOOKS))[0]


def told_apart(differences, looks):
    """Stops at the first look that finds a difference, as nobody may without paying for it."""
    zeros = dict.fromkeys(range(8), 0.0)
    return any(paired_test(dict(enumerate(differences[:n])), zeros, looks).p < 0.05 for n in LOOKS)


def test_the_looks_keep_the_error_rate_that_plain_tests_exceed_and_gain_power():
    draws = np.random.default_rng(0).normal(size=(3000, 8))
    assert 0.03 < np.mean([told_apart(each, LOOKS) for each in draws.tolist()]) < 0.05
    assert np.mean([told_apart(each, ()) for each in draws.tolist()]) > 0.09
    shifted = draws[:300] + 1.5
    assert np.mean([told_apart(each, LOOKS) for each in shifted.tolist()]) > 0.8
    assert np.mean(stats.ttest_1samp(shifted[:, :3], 0, axis=1).pvalue < 0.05) < 0.4


def test_a_look_spends_its_share_of_the_level():
    values = [0.1, 0.5, 0.2, 0.3, 0.35]
    found = paired_test(dict(enumerate(values)), dict.fromkeys(range(5), 0.0), LOOKS)
    assert found.p == pytest.approx(stats.ttest_1samp(values, 0).pvalue * 8 / 2)


def test_seeds_go_only_to_neighbours_whose_difference_is_in_doubt_and_may_matter():
    runs = seeds_of("ipm", [0.9, 0.91, 0.92], "first")
    runs += seeds_of("ipm", [0.9, 0.909, 0.921], "twin")
    runs += seeds_of("ipm", [0.91, 0.8, 0.85], "unsure")
    runs += seeds_of("ipm", [0.1, 0.11, 0.11], "far")
    table = standings(facet_of(runs))
    assert [each.rank for each in table] == [1, 1, 1, 4]
    assert [(a.defense, b.defense, n) for a, b, n in in_doubt(table)] == [("twin", "unsure", 5)]


def test_a_noisy_defence_neither_hides_differences_nor_passes_a_better_mean():
    runs = seeds_of("ipm", [0.99, 0.8, 0.99], "noisy")
    runs += seeds_of("ipm", [0.92, 0.921, 0.919], "good")
    runs += seeds_of("ipm", [0.81, 0.812, 0.811], "poor")
    runs += seeds_of("ipm", [0.95, 0.1, 0.95], "erratic")
    table = standings(facet_of(runs))
    ranks = [(each.defense, each.rank) for each in table]
    assert ranks == [("noisy", 1), ("good", 1), ("poor", 3), ("erratic", 3)]
    pairs = [(above.defense, below.defense) for above, below, _ in in_doubt(table)]
    assert pairs == [("noisy", "good"), ("poor", "erratic")]


def test_the_correction_is_scipys():
    p_values = (np.random.default_rng(0).random(30) ** 3).tolist()
    assert benjamini_hochberg(p_values) == pytest.approx(stats.false_discovery_control(p_values))


@pytest.mark.parametrize("means", [[0.8] * 6, [0.8, 0.8, 0.8, 0.8, 0.7, 0.6]])
def test_few_of_the_differences_behind_the_ranks_are_false(means):
    random, shares = np.random.default_rng(0), []
    for _ in range(120):
        scores = random.normal(means, np.linspace(0.003, 0.02, 6), (4, 6)).T.tolist()
        runs = [run for n, each in enumerate(scores) for run in seeds_of("ipm", each, str(n))]
        table = standings(arrange(history_of(runs))[0])
        found = [(a, b) for a, b in permutations(table, 2) if a.beats(b)]
        assert all(a.rank < b.rank for a, b in found)
        false = [means[int(a.defense)] <= means[int(b.defense)] for a, b in found]
        shares.append(np.mean(false or [0]))
    assert np.mean(shares) <= 0.05


def test_fewer_seeds_by_design_keep_a_rank_and_a_failed_one_does_not():
    runs = seeds_of("ipm", [0.9, 0.91, 0.92, 0.9, 0.9], "five")
    runs += seeds_of("ipm", [0.5, 0.51, 0.51], "three")
    runs += seeds_of("ipm", [0.95] * 4, "failing") + [run_of("ipm", "failing", 4, status="failed")]
    ranks = [(each.defense, each.rank) for each in standings(facet_of(runs))]
    assert ranks == [("five", 1), ("three", 2), ("failing", None)]


def test_backdoors_have_a_rank_of_their_own():
    runs = [
        run_of(
            *("dba", defense, seed, accuracy + seed * accuracy / 100),
            goals={"success_rate": "dba"},
            summary={"success_rate": rate + seed * rate / 100},
        )
        for defense, accuracy, rate in (("open", 0.9, 0.9), ("shut", 0.5, 0.1))
        for seed in range(3)
    ]
    ranks = [
        [(e.rank, e.defense) for e in standings(facet_of(runs), s)] for s in (None, SUCCESS_RATE)
    ]
    assert ranks == [[(1, "open"), (2, "shut")], [(1, "shut"), (2, "open")]]


def test_intervals_of_shares_and_of_their_differences_are_cut():
    assert estimate({0: 0.1, 1: 0.2, 2: 0.3}).margins(OF_A_SHARE, 100, ".1f") == "+24.8/-20.0"
    _, line = lines_of(seeds_of("none", [0.9, 0.9, 0.9]) + seeds_of("ipm", [0.0, 0.0, 0.9]))
    ends = [
        float(line[f"{k}_{end}"]) for k in ("accuracy", "accuracy_loss") for end in ("low", "high")
    ]
    assert ends == pytest.approx([0, 1, 0.6 - 4.302653 * 0.3, 1])
