"""The verdicts, on runs whose scores are given by hand."""

from functools import cache

import numpy as np
import pytest

from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.sharing.judging import Agreement, CheckedCell, Rerun, judge
from flray.sharing.study import CellEnd, RunOrigin, StudyCell
from tests.local import SMALL

HERE, ELSEWHERE = RunOrigin(processor="here"), RunOrigin(processor="elsewhere")
BITS, SPREAD, DIFFERS = Agreement.BITS, Agreement.SPREAD, Agreement.DIFFERS


@cache
def grid(is_noisy):
    privacy = {"name": "central", "noise": 1} if is_noisy else "none"
    return prepare(load_job(SMALL | {"privacy": privacy, "grid": {"seed": [0, 1, 2, 3]}}))


def outcome(accuracy, model="theirs", **more):
    values = {"status": "finished", "model_sha256": model, "metrics": {"accuracy": accuracy}}
    return CellEnd(**values | more)


def by_seed(seed):
    """Seeds 0 to 4 span 0.02, and seeds 0 to 19 span 0.095."""
    return outcome(0.8 + seed / 200, "ours")


def verdicts(*expected, origin=ELSEWHERE, rerun=by_seed, is_noisy=False):
    """Also returns the seeds that were run."""
    seeds, prepared = [], grid(is_noisy)

    def run(variants):
        seeds.extend(each.config.seed for each in variants)
        return [Rerun(rerun(each.config.seed), HERE) for each in variants]

    entries = (StudyCell(config="", expected=each, origin=origin) for each in expected)
    cells = list(map(CheckedCell, entries, prepared.job.variants, prepared.cells))
    judge(cells, run)
    return [each.agreement for each in cells], seeds


def test_one_seed_gets_as_many_more_as_its_doubt_needs():
    assert verdicts(outcome(0.8, "ours")) == ([BITS], [0])
    assert verdicts(outcome(0.804)) == ([SPREAD], [0])
    assert verdicts(outcome(0.819)) == ([SPREAD], [*range(5)])
    assert verdicts(outcome(0.894)) == ([SPREAD], [*range(20)])
    assert verdicts(outcome(0.896)) == ([DIFFERS], [*range(20)])


def test_the_files_own_spread_buys_nothing():
    assert verdicts(outcome(0.99), outcome(0.1), outcome(0.81))[0] == [DIFFERS, DIFFERS, SPREAD]


def test_the_same_processor_must_give_the_same_bits_unless_the_cell_never_repeats():
    assert verdicts(outcome(0.8), origin=HERE) == ([DIFFERS], [0, 0])
    assert verdicts(outcome(0.801, "ours"), origin=HERE)[0] == [DIFFERS]
    models = iter("abcdefgh")
    unseeded = verdicts(outcome(0.8), origin=HERE, rerun=lambda _: outcome(0.8, next(models)))
    assert unseeded[0] == [SPREAD]


@pytest.mark.parametrize(
    "claim",
    [
        outcome(0.82, "ours"),
        outcome(0.8, "ours", metrics={}),
        outcome(0.8, summary={"accuracy": 0.99}),
        outcome(0.8, metrics={"accuracy": 0.8, "success_rate": 0}),
        outcome(float("nan")),
        CellEnd(status="failed"),
        CellEnd(status="not_applicable"),
    ],
    ids=["one model", "left out", "summary", "made up", "nan", "failed", "not applicable"],
)
def test_what_is_not_so_differs(claim):
    assert verdicts(claim)[0] == [DIFFERS]


def test_a_warning_or_a_part_of_a_curve_cannot_be_left_out():
    whole = outcome(0.8, flags=("attack_dropped",), curves={"success_rate": {1: 0.9, 2: 0.1}})
    for change in ({"flags": ()}, {"curves": {"success_rate": {2: 0.1}}}):
        assert verdicts(whole.model_copy(update=change), rerun=lambda _: whole)[0] == [DIFFERS]
    timed = whole.model_copy(update={"summary": {"seconds": 3.0}})
    assert verdicts(timed, rerun=lambda _: whole)[0] == [BITS]


def test_a_cell_that_fails_only_here_cannot_be_told():
    failed = CellEnd(status="failed")
    found, _ = verdicts(outcome(0.8), failed, rerun=lambda _: failed)
    assert found == [Agreement.UNKNOWN, Agreement.STATUS]


def test_secret_noise_passes_when_honest_and_not_when_all_seeds_are_raised():
    rng = np.random.default_rng(0)

    def drawn(_, shift=0):
        return outcome(rng.normal(0.6 + shift, 0.02), str(rng.random()))

    def passes(shift):
        claims = [drawn(seed, shift) for seed in range(4)]
        return DIFFERS not in verdicts(*claims, origin=HERE, rerun=drawn, is_noisy=True)[0]

    assert sum(passes(0) for _ in range(200)) >= 199
    assert sum(passes(0.1) for _ in range(200)) <= 4


def test_a_rare_event_under_secret_noise_is_no_difference():
    def ended(recall, rounds):
        totals = {"detection_recall": recall, "rounds_until_caught": rounds}
        return outcome(0.8, str(recall), summary=totals)

    def verdict(claim):
        return verdicts(claim, rerun=lambda _: ended(0, 6), is_noisy=True)[0]

    assert verdict(ended(1 / 12, 3.5)) == [SPREAD]
    assert verdict(ended(0.5, 1)) == [DIFFERS]


def test_on_the_same_processor_the_flags_must_be_the_same():
    assert verdicts(outcome(0.8, "ours"), origin=HERE)[0] == [BITS]
    assert verdicts(outcome(0.8, "ours", flags=("diverged",)), origin=HERE)[0] == [DIFFERS]
    banned = outcome(0.8, flags=("attackers_not_asked",))
    assert verdicts(outcome(0.8), rerun=lambda _: banned)[0] == [DIFFERS]
