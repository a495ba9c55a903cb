from pathlib import Path

import numpy as np
import pytest

import flray
from flray.config.job import load_job
from flray.config.tuning import Range
from flray.errors import InputError, ServiceError
from flray.results import Result, Results
from flray.tuning.contest import tuned_job
from tests.local import SMALL

CLIP = {"name": "norm_clip", "bound": {"tune": [0.01, 100]}}
FLIP = {"name": "sign_flip", "scale": {"tune": [0, 8]}}


def tuned(score, **values):
    """The job as tuned on a made-up holdout accuracy, and the cells that were tried."""
    tried = []

    def run(job):
        tried.extend(job.variants)
        found = [score(each.config) for each in job.variants]
        metrics = [m if isinstance(m, dict) else {"holdout_accuracy": m} for m in found]
        return Results(Result(run_id=None, status="finished", cell={}, metrics=m) for m in metrics)

    return tuned_job(load_job(SMALL | values), run), tried


def test_a_defence_is_tuned_for_its_worst_attack_and_not_for_the_mean():
    def score(config):  # the lower is highest at 0.1, and their mean at 100
        x = np.log10(config.defense.bound)
        return 0.5 + 0.1 * (x + 1) if config.attack.title == "ipm" else 0.5 - 0.02 * (x + 1)

    job, _ = tuned(score, defense=CLIP, grid={"attack": ["ipm", "alie"]})
    (bound,) = {each.config.defense.bound for each in job.variants}
    assert 0.07 < bound < 0.3


def test_an_attack_is_tuned_against_each_defence():
    def score(config):
        return abs(config.attack.scale - {"median": 2, "fedavg": 6}[config.defense.title]) / 10

    attack = {"name": "sign_flip", "scale": {"tune": [1, 8]}}
    job, _ = tuned(score, attack=attack, grid={"defense": ["median", "fedavg"]})
    assert [each.config.attack.scale for each in job.variants] == pytest.approx([2, 6], abs=0.3)


def test_the_attackers_move_last():
    def score(config):
        bound, scale = np.log10(config.defense.bound), np.log10(config.attack.scale)
        return 0.5 - abs(bound - 2) / 5 + abs(scale - bound) / 20

    job, _ = tuned(score, defense=CLIP, attack={"name": "sign_flip", "scale": CLIP["bound"]})
    config = job.variants[0].config
    assert config.defense.bound == config.attack.scale == 100


def test_a_backdoor_counts_against_a_defence_but_less_than_a_wrecked_model():
    def score(stopped_at):
        def of(config):
            stops = config.defense.bound < 1
            accuracy = stopped_at if stops else 0.9
            return {"holdout_accuracy": accuracy, "holdout_success_rate": float(not stops)}

        return tuned(of, defense=CLIP, attack="badnets")[0].variants[0].config.defense.bound

    assert score(stopped_at=0.7) < 1 <= score(stopped_at=0.1)


def test_rivals_get_equal_trials_on_seeds_that_are_not_reported():
    rivals = [CLIP, {"name": "centered_clipping", "radius": {"tune": [0.1, 5]}}, "median"]
    grid = {"defense": rivals, "seed": [0, 1_000_000]}
    job, tried = tuned(
        lambda c: hash(repr(c.defense)) % 7 / 7, grid=grid, tuning={"trials": 3, "seeds": 2}
    )
    assert sorted(each.config.defense.title for each in tried) == sorted(
        ["norm_clip", "centered_clipping"] * 6
    )
    assert {each.config.seed for each in tried} == {1_000_001, 1_000_002}
    assert job.variants[0].label == "defense=norm_clip(bound=tuned) seed=0"


@pytest.mark.parametrize(
    ("values", "key", "is_whole"),
    [
        ({"defense": {"name": "krum", "f": {"tune": [0, 1]}}}, "defense.f", True),
        ({"defense": {"name": "norm_clip", "bound": {"Tune": [1, 3]}}}, "defense.bound", False),
        ({"grid": {"training.lr": {"tune": [0.01, 1]}}}, "training.lr", False),
        ({"grid": {"case": [{"server": {"lr": {"tune": [1, 2]}}}]}}, "server.lr", False),
        (
            {
                "defense": {
                    "name": "median",
                    "steps": [{"name": "bucketing", "size": {"tune": [1, 3]}}],
                }
            },
            "defense.steps.0.size",
            True,
        ),
    ],
)
def test_any_number_takes_a_range(values, key, is_whole):
    (variant,) = load_job(SMALL | values).variants
    assert [(each.key, each.is_whole) for each in variant.tuned] == [(key, is_whole)]


def test_a_wide_range_is_searched_by_ratios_and_a_narrow_one_keeps_its_digits():
    assert [Range(("a",), 0.01, 100).at(share) for share in (0, 0.25, 0.5, 1)] == [
        0.01,
        0.1,
        1,
        100,
    ]
    assert Range(("a",), 0.99, 0.999).at(1 / 3) == 0.993


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"defense": CLIP | {"bound": {"tune": [3, 1]}}}, "defense.bound: .*the lower first"),
        ({"defense": CLIP | {"bound": {"tune": "1, 3"}}}, "two numbers"),
        ({"attack": FLIP}, "attack.scale: should be greater than 0"),
        ({"clients": {"count": {"tune": [5, 9]}}}, "clients.count: cannot be tuned"),
        ({"privacy": {"name": "local", "noise": {"tune": [1, 2]}}}, "noise: cannot be tuned"),
        ({"defense": CLIP, "tuning": {"trails": 3}}, "tuning.trails: .*'trials'"),
        ({"defense": CLIP, "data": SMALL["data"] | {"holdout": 0}}, "data.holdout: must be above"),
    ],
)
def test_what_cannot_be_tuned_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        flray.run(SMALL | values, debug=True)


def test_tuning_does_not_read_an_attacks_own_test_images(tmp_path):
    x, y = np.random.default_rng(0).random((4, 1, 8, 8), np.float32), np.full(4, 7)
    np.savez(tmp_path / "rare.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    attack = {"name": "mix", "of": [{"name": "edge_case", "path": str(tmp_path / "rare.npz")}]}
    with pytest.raises(InputError, match="that file's test images"):
        flray.run({"attack": attack, "defense": CLIP, "clients": {"attackers": 1}}, debug=True)


def test_each_part_of_a_mix_is_tuned_for_its_own_aim():
    def score(config):
        flip, backdoor = config.attack.of
        return {"holdout_accuracy": 1 - flip.scale / 10, "holdout_success_rate": backdoor.poison}

    parts = [FLIP | {"scale": {"tune": [1, 8]}}, {"name": "badnets", "poison": {"tune": [0.2, 1]}}]
    job, _ = tuned(score, attack={"name": "mix", "of": parts})
    flip, backdoor = job.variants[0].config.attack.of
    assert (flip.scale, backdoor.poison) == (8, 1)


def test_a_range_whose_middle_does_not_apply_is_searched():
    values = {"defense": {"name": "krum", "f": {"tune": [1, 8]}}, "tuning": {"trials": 3}}
    (result,) = flray.run(SMALL | values | {"clients": {"count": 10}, "rounds": 1}, debug=True)
    assert (result.status, result.tuned) == ("finished", {"defense.f": 1})


def test_a_failed_trial_is_no_score():
    def run(job):
        return Results(Result(run_id=None, status="failed", cell={}) for _ in job.variants)

    with pytest.raises(ServiceError, match="trial"):
        tuned_job(load_job(SMALL | {"defense": CLIP}), run)


@pytest.fixture
def job(tmp_path):
    def with_test_labels(shift):
        rng = np.random.default_rng(0)
        y = rng.integers(3, size=900)
        x = (rng.normal(size=(900, 6)) + 2 * np.eye(6)[y]).astype(np.float32)
        path = tmp_path / f"{shift}.npz"
        np.savez(
            path, x_train=x[:700], y_train=y[:700], x_test=x[700:], y_test=(y[700:] + shift) % 3
        )
        attacks = [{"name": "sign_flip", "scale": 30}]
        attacks += [{"name": "targeted_label_flip", "target": 2, "poison": {"tune": [0.1, 1]}}]
        return SMALL | {
            "data": {"name": "npz", "path": str(path), "holdout": 200},
            "clients": {"count": 5, "attackers": 1},
            "rounds": 8,
            "tuning": {"trials": 6},
            "grid": {"attack": attacks, "defense": [CLIP]},
        }

    return with_test_labels


def test_the_test_labels_change_no_tuned_value(job):
    true, shifted = (flray.run(job(shift), debug=True) for shift in (0, 1))
    assert [each.tuned for each in true] == [each.tuned for each in shifted]
    assert true[0].metrics["accuracy"] > 0.7 > 0.3 > shifted[0].metrics["accuracy"]


def test_a_bad_default_recovers(job):
    plugin = f"{Path(__file__).with_name('lax.py')}:Lax"
    defenses = [plugin, {"name": plugin, "bound": CLIP["bound"]}]
    values = job(0)
    values["grid"] = {"attack": values["grid"]["attack"][:1], "defense": defenses}
    default, recovered = flray.run(values, debug=True)
    assert default.metrics["accuracy"] < 0.5 < 0.7 < recovered.metrics["accuracy"]


def test_a_tuned_cell_may_equal_a_given_one_and_is_warned_of_at_an_edge(job, capsys):
    clips = [{"name": "norm_clip", "bound": bound} for bound in ({"tune": [1e-4, 1e-2]}, 1e-2)]
    ends_and_middle = {"tuning": {"trials": 3}, "grid": {"defense": clips}}
    found, given = flray.run(job(0) | ends_and_middle, debug=True)
    assert found.tuned == {"defense.bound": 1e-2}
    assert found.model_sha256 == given.model_sha256
    assert "at the edge of [0.0001, 0.01]" in " ".join(capsys.readouterr().err.split())
