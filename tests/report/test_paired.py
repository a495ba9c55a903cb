"""Paired tests, and a backdoor's peak and lifespan."""

import csv
import io
from math import sqrt

import pytest

from flray.errors import InputError
from flray.report import csv_tables
from flray.report.comparison import compare
from flray.report.layout import arrange
from flray.report.significance import holm, paired_test
from tests.report.helpers import history_of, lines_of, run_of, seeds_of


def compared(runs, reference):
    text = csv_tables.comparisons_as_csv(compare(arrange(history_of(runs)), reference))
    return list(csv.DictReader(io.StringIO(text)))


def test_the_t_test_worked_by_hand():
    # Differences of 1, 2 and 3 give t = 2 sqrt(3); with 2 degrees, p = 1 - t / sqrt(2 + t^2).
    test = paired_test({2: 33, 1: 22, 0: 11, 7: 99}, {0: 10, 1: 20, 2: 30})
    assert (test.difference.mean, test.difference.seeds) == (2, 3)
    assert test.p == pytest.approx(1 - sqrt(12 / 14))


def test_equal_differences_are_no_certainty():
    zeros = dict.fromkeys(range(3), 0.0)
    assert paired_test(dict.fromkeys(range(3), 0.1), zeros).p == 0.25
    assert paired_test(zeros, zeros).p == 1


def test_holm_worked_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.9, 0.8]) == [1, 1]


def test_each_defence_is_tested_against_the_reference_under_the_same_attack():
    runs = [
        *seeds_of("ipm", [0.5, 0.6, 0.7], "mine"),
        *seeds_of("ipm", [0.1, 0.21, 0.29], "fedavg"),
        *seeds_of("ipm", [0.6, 0.8, 1.0], "krum"),
        *seeds_of("ipm", [0.1, 0.1], "few"),
        run_of("ipm", "broken", status="failed"),
        *seeds_of("alie", [0.9] * 3, "krum"),
    ]
    worse, unsure, few, broken = lines = compared(runs, "Mine")
    assert [float(line["difference"]) for line in lines[:3]] == pytest.approx([-0.4, 0.2, -0.45])
    assert float(worse["p_holm"]) == pytest.approx(2 * float(worse["p"]))
    assert float(unsure["p_holm"]) == pytest.approx(1 - sqrt(12 / 14))
    assert [line["verdict"] for line in lines] == [
        "worse",
        "cannot tell from 3 seeds",
        "too few seeds to tell",
        "no seed in common",
    ]
    assert (few["p"], broken["notes"]) == ("", "failed")


def test_a_lower_success_rate_is_better():
    runs = [
        run_of("dba", name, seed, goals={"success_rate": {}}, summary={"success_rate": rate})
        for name, rates in (("a", [0.9, 0.91, 0.92]), ("b", [0.1, 0.1, 0.1]))
        for seed, rate in enumerate(rates)
    ]
    verdicts = {line["metric"]: line["verdict"] for line in compared(runs, "a")}
    assert verdicts == {"accuracy": "equal in every seed", "success_rate": "better"}


def test_the_reference_must_be_one_column():
    runs = [run_of(defense="krum", axes={"defense": f"krum(f={f})"}) for f in (1, 2)]
    for wanted, message in (("krum", "could be krum"), ("krun(f=1)", "Did you mean")):
        with pytest.raises(InputError, match=message):
            compared(runs, wanted)
    with pytest.raises(InputError, match="no other defence"):
        compared(runs[:1], "krum")


def backdoor(rates, seed=0, start=3, stop=4, poisoned=(3, 4)):
    curves = {"success_rate": {r: rate for r, rate in enumerate(rates, 1) if rate is not None}}
    curves["attackers/present"] = {r: int(r in poisoned) for r in range(1, len(rates) + 1)}
    goals = {"success_rate": {"start": start, "stop": stop}}
    return run_of("badnets", seed=seed, rounds=len(rates), goals=goals, curves=curves)


@pytest.mark.parametrize(
    ("run", "peak", "lifespan"),
    [
        (backdoor([0.99, 0, 0.8, 0.7, 0.9, 0.41, 0.4, 0.5]), "0.8", "3.0"),
        (backdoor([0, 0, None, None, None, 0.6, None, None, 0.2]), "0.6", "5.0"),
        (backdoor([0, 0, 0.8, 0.3, 0.3]), "0.8", "0.0"),
        (backdoor([0, 0, 0, 0, 0]), "0.0", ""),
        (backdoor([0, 0.08, 0.12, 0.1, 0.05]), "0.12", ""),
        (backdoor([0, 0, 0.5, 0.7], stop=None), "0.7", None),
        # Sampled in rounds 3 and 4 alone, and long forgotten by `stop`.
        (backdoor([0, 0, 0.5, 0.9, 0.8, 0.6, 0.3, 0.1, 0, 0], stop=9), "0.9", "3.0"),
        (backdoor([0, 0, 0.1, 0.1, 0], poisoned=()), "0.1", ""),
    ],
)
def test_peak_and_lifespan(run, peak, lifespan):
    (line,) = lines_of([run])
    assert (line["peak_success"], line.get("lifespan")) == (peak, lifespan)


def test_a_backdoor_that_outlives_its_run_gives_a_lower_bound():
    (line,) = lines_of([backdoor([0, 0, 1, 1, 1, 1, 1]), backdoor([0, 0, 1, 1, 0, 0, 0], seed=1)])
    assert (line["lifespan"], line["notes"]) == (
        "2.0",
        "2 poisoned updates; at least: 1 never halved",
    )


def test_a_backdoor_that_comes_back_is_marked():
    (line,) = lines_of([backdoor([0, 0, 1, 1, 0, 0.6, 0.6])])
    assert (line["lifespan"], line["notes"]) == ("1.0", "2 poisoned updates; 1 rose again")


@pytest.mark.parametrize("differences", [[0.1, -0.3, 0.25], [0.02, 0.03, 0.01, 0.04], [0.5] * 6])
def test_p_is_scipys(differences):
    from scipy import stats

    test = paired_test(dict(enumerate(differences)), dict.fromkeys(range(6), 0.0))
    is_constant = len(set(differences)) == 1
    expected = stats.binomtest(6, 6) if is_constant else stats.ttest_1samp(differences, 0)
    assert test.p == pytest.approx(expected.pvalue)
