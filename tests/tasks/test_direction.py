"""Tables, ranks, tests and tuning under a headline score for which lower is better."""

from itertools import product
from math import inf, nan

import pytest

import flray
from flray.cli.tables import print_results
from flray.report.comparison import compare
from flray.report.files import write_report
from flray.report.layout import arrange
from flray.report.standings import standings
from flray.tasks.scores import CLASSIFICATION, Score, Scorecard
from flray.tracking.summary import is_still_improving
from tests.report.helpers import history_of, run_of
from tests.tasks.test_own_task import ORDINAL
from tests.tuning.test_tuning import CLIP, tuned

ERROR = Scorecard((flray.Score("rmse", "lower", "RMSE"),))


def runs_of(attack, defense, errors, **fields):
    own = ({"summary": {"rmse": e}, "curves": {"rmse": {1: 40.0, 2: e}}} for e in errors)
    return [
        run_of(attack, defense, seed, scorecard=ERROR, **each, **fields)
        for seed, each in enumerate(own)
    ]


def study(under_alie=(9, 9.5, 10)):
    return history_of(
        runs_of("none", "fedavg", [1, 2, 3])
        + runs_of("none", "median", [2, 3, 4])
        + runs_of("ipm", "fedavg", [20, 21, 23])
        + runs_of("ipm", "median", [5, 7, 8])
        + runs_of("alie", "fedavg", [3, 4, 5])
        + runs_of("alie", "median", under_alie)
    )


def ranks(history):
    return [(each.rank, each.defense, each.worst.row) for each in standings(*arrange(history))]


def test_the_worst_case_is_the_highest_error_and_the_lowest_of_those_ranks_first():
    assert ranks(study()) == [(1, "median", "alie"), (2, "fedavg", "ipm")]
    (comparison,) = compare(arrange(study()), "fedavg")
    assert comparison.title == "RMSE less that of fedavg"
    verdicts = {each.row: each.verdict for each in comparison.contrasts}
    assert (verdicts["ipm"], verdicts["alie"]) == ("better", "worse")


@pytest.mark.parametrize("diverged", [nan, inf, 1.7976931348623157e308])
def test_a_seed_that_diverged_is_the_worst_result_and_not_a_missing_one(diverged):
    assert ranks(study([1, 1, diverged])) == [(1, "fedavg", "ipm"), (2, "median", "alie")]


def test_the_tables_show_it_in_its_own_unit_and_mark_the_lowest(tmp_path):
    history = study([1, 1, nan])
    write_report(history, tmp_path, compare(arrange(history), "fedavg"))
    markdown, latex = ((tmp_path / f"table.{end}").read_text() for end in ("md", "tex"))
    assert "| none | 2.000 ± 2.484 | 3.000 ± 2.484 |" in markdown
    assert "## RMSE added by the attack" in markdown and "| ipm | 19.333 ± 1.434 |" in markdown
    assert r"none & \textbf{\boldmath$2.000 \pm 2.484$} & $3.000" in latex
    assert r"$\infty$" in latex and "a score is not finite" in markdown
    assert "RMSE from 0 to 40" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_its_figures_are_drawn_and_go_when_the_folder_gets_another_report(tmp_path):
    history = study([1, 1, nan])
    write_report(history, tmp_path, compare(arrange(history), "fedavg"), with_pdfs=True)
    names = {path.name for path in tmp_path.iterdir()}
    assert {"heatmap-rmse.pdf", "compare-rmse.pdf", "curves-rmse-1-none.pdf"} <= names
    write_report(history_of([run_of()]), tmp_path)
    assert not list(tmp_path.glob("*rmse*"))


@pytest.mark.parametrize("axis", ["task", "case"])
def test_cells_with_different_headline_scores_share_no_table(axis):
    runs = []
    for attack in ("none", "ipm"):
        runs += [run_of(attack, labels={"attack": attack, axis: "a"})]
        runs += runs_of(attack, "fedavg", [3], labels={"attack": attack, axis: "b"})
    facets = arrange(history_of(runs))
    assert [{g.headline.name for g in f.groups} for f in facets] == [{"accuracy"}, {"rmse"}]
    assert len({facet.title for facet in facets}) == 2


def test_the_terminal_ranks_each_headline_score_apart_and_in_its_direction(capsys):
    def result(number, card):
        cell = {"attack": f"a{number}", "task": card.headline.name}
        metrics = {card.headline.name: number / 100}
        return flray.Result(
            run_id=None, status="finished", cell=cell, summary=metrics, scorecard=card
        )

    print_results(flray.Results(result(*p) for p in product(range(20), (CLASSIFICATION, ERROR))))
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "finished" in line]
    assert [row[:2] for row in (rows[0], rows[16])] == [["a19", "accuracy"], ["a0", "rmse"]]


def test_tuning_lowers_the_error_for_a_defence_and_raises_it_for_an_attack():
    def error(config):  # beyond a bound of 50 the model diverges
        return {"holdout_mae": nan if config.defense.bound > 50 else 1000 / config.defense.bound}

    job, _ = tuned(error, task=ORDINAL, defense=CLIP)
    assert 10 <= job.variants[0].config.defense.bound <= 50
    attack = {"name": "sign_flip", "scale": {"tune": [1, 8]}}
    job, _ = tuned(lambda config: {"holdout_mae": config.attack.scale}, task=ORDINAL, attack=attack)
    assert job.variants[0].config.attack.scale == 8


def test_an_error_that_still_falls_is_noticed_in_any_unit():
    for unit in (1e-3, 1e3):
        assert is_still_improving(ERROR.headline, {10: 9 * unit, 15: 6 * unit, 20: 5 * unit})
        assert not is_still_improving(ERROR.headline, {10: 9 * unit, 15: 5.1 * unit, 20: 5 * unit})
        assert not is_still_improving(ERROR.headline, {10: 5 * unit, 15: 6 * unit, 20: 9 * unit})


def test_no_other_score_of_a_task_leaves_out_the_seed_that_diverged():
    card = Scorecard((Score("rmse", "lower"), Score("r2", "higher"), Score("bias", "neither")))
    found = [card.for_mean(name, nan) for name in ("holdout_rmse", "r2", "bias", "seconds")]
    assert found == [inf, -inf, None, None]
