"""Tuning has enough rows to score on, and no rule has seen them."""

import numpy as np
import pytest

import flray
from flray.cell.setup import split_of
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.tuning.contest import check_tuning
from tests.local import simulate
from tests.tuning.test_tuning import CLIP, tuned


class Memorises(flray.Rule):
    """It does not declare `needs_holdout`."""

    def aggregate(self, updates, context):
        return context.holdout.train(context.rng)


def test_a_rule_is_not_scored_on_the_rows_that_it_trains_on(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "coins.npz", x=rng.normal(size=(600, 200)), y=rng.integers(2, size=600))
    data = {"name": "npz", "path": tmp_path / "coins.npz", "holdout": 200}
    values = {"defense": Memorises(), "training": {"lr": 0.1, "epochs": 10}}
    assert simulate(data=data, **values).last("holdout_accuracy") == pytest.approx(0.5, abs=0.12)
    assert simulate(data=data | {"server_share": 1}, **values).last("holdout_accuracy") > 0.95


def test_all_rivals_of_a_tuned_defence_train_on_the_same_rows():
    cells = prepare(load_job({"grid": {"defense": ["fedavg", "fltrust", CLIP]}})).cells
    first, *others = (split_of(cell.config, cell.dataset) for cell in cells)
    assert len(first.holdout) == len(cells[0].dataset.y_train) // 5 > 200
    assert all(np.array_equal(first.rows, each.rows) for each in others)


@pytest.mark.parametrize(("given", "used"), [({}, "large"), ({"data.holdout": 60}, 60)])
def test_the_trials_and_the_final_cells_have_one_holdout(given, used):
    job, tried = tuned(lambda config: 0.5, grid={"defense": ["median", CLIP]}, **given)
    assert {each.config.data.holdout for each in (*job.variants, *tried)} == {used}


def test_data_too_small_to_tune_on_needs_a_holdout_of_the_users_own():
    values = {"data": {"name": "synthetic", "samples": 120}, "defense": CLIP}
    with pytest.raises(InputError, match="data.holdout: has only 40 samples"):
        check_tuning(prepare(load_job(values)))
    assert check_tuning(prepare(load_job(values | {"data.holdout": 40})))
