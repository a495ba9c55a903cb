import io

import numpy as np
import pytest
import torch
from PIL import Image

from flray.adversary import curious
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.privacy.scoring import decoys_for, picture, score
from tests.local import PLUGINS, SMALL, setup_of, simulate, simulation_of

SHE = {"name": "she", "k0": 256, "k1": 80, "k2": 96}
ONE_IMAGE = {"data": "digits", "training": {"steps": 1, "batch_size": 1, "lr": 0.1}, "rounds": 1}


def inverting(**settings):
    return {"evaluation": {"inversion": {"iterations": 0} | settings}}


def leak(run):
    return run.last("inversion/ssim"), run.last("inversion/decoy_ssim")


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"data": {"name": "digits", "normalize": True}},
        {"training": ONE_IMAGE["training"] | {"augment": ["flip", "crop"]}},
        {"algorithm": "dsgd"},
        {"encryption": "two_server", "defense": "krum"},
        {"privacy": {"name": "central", "noise": 5, "seed": 0}},
    ],
    ids=str,
)
def test_one_image_is_recovered_wherever_one_update_is_seen(values):
    ssim, decoy = leak(simulate(**ONE_IMAGE | values, **inverting()))
    assert ssim > 0.99 and decoy < 0.9


def test_matching_alone_recovers_it_too(monkeypatch):
    monkeypatch.setattr(
        "flray.privacy.inversion.from_first_layer", lambda *_: torch.empty(0, 1, 8, 8)
    )
    assert leak(simulate(**ONE_IMAGE, **inverting(iterations=150, views=1)))[0] > 0.95


def test_strong_local_noise_leaves_what_the_decoys_get():
    privacy = {"name": "local", "noise": 10, "seed": 0}
    ssim, decoy = leak(simulate(**ONE_IMAGE, **inverting(views=6), privacy=privacy))
    assert ssim < 0.5 and abs(ssim - decoy) < 0.1


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        ({}, [1, 1, 1]),
        ({"encryption": SHE}, [7]),
        ({"encryption": SHE, "defense": {"name": "median", "steps": ["bucketing"]}}, [2, 2, 3]),
        ({"encryption": "two_server", "defense": "multi_krum"}, [6]),
        ({"encryption": SHE, "privacy": {"name": "central", "noise": 1, "seed": 0}}, [7]),
    ],
    ids=str,
)
def test_the_server_attacks_what_the_scheme_opens_and_no_bit_changes(values, sizes, monkeypatch):
    seen = []

    def recording(setup, train, test, model, target):
        seen.append(target)
        return curious.invert(setup, train, test, model, target)

    monkeypatch.setattr("flray.simulation.worker.invert", recording)
    values = values | {"clients": {"count": 7}, "model": f"{PLUGINS}:Normed"}
    run = simulate(**values, **inverting(rounds=2, iterations=2))
    assert run.sha == simulate(**values).sha
    assert [ssim is not None for ssim in run.series("inversion/ssim")] == [False, True, False]
    assert [len(target.clients) for target in seen] == sizes
    expected = {row["client"]: row["norm"] for row in run.records[1]["clients"]}
    expected = run.series("step_norm")[1] if len(seen) == 1 else expected[seen[0].clients[0]]
    if sizes[0] != 2:
        divisor = 7 / 8 if "privacy" in values else 1  # the noise is one more term of the mean
        assert np.linalg.norm(seen[0].update) / divisor == pytest.approx(expected, rel=1e-3)


def test_a_round_that_shows_nothing_honest_has_no_score():
    run = simulate(clients={"count": 3, "malicious": 1}, attack="sign_flip", **inverting())
    assert run.series("inversion/ssim") == [None] * 3


def test_scores_on_a_case_worked_by_hand():
    rng = np.random.default_rng(0)
    true, decoys = rng.random((2, 3, 1, 8, 8))
    assert score(true[::-1], true, decoys).ssim == pytest.approx(1)
    assert score(decoys, true, decoys).decoy_ssim == pytest.approx(1)
    copies = score(true[[0, 0, 0]], true, decoys)
    assert copies.ssim == pytest.approx(1 / 3, abs=0.15)  # one image recovered counts once
    assert np.array_equal(copies.examples[0, :2], true[[0, 0]])
    assert Image.open(io.BytesIO(picture([copies]))).format == "PNG"


def test_decoys_are_as_many_different_rows_of_the_same_classes():
    others = np.array([0, 0, 0, 1, 2, 2])
    rows = decoys_for(np.array([2, 0, 1, 1]), others, np.random.default_rng(0))
    assert len(set(rows)) == 4 and others[rows[:3]].tolist() == [0, 1, 2]


def test_the_picture_shows_the_true_image_above_the_recovered_one():
    simulation = simulation_of(setup_of(**ONE_IMAGE, **inverting(views=1)))
    _, record = simulation.federation.play(simulation.state)
    true, recovered, decoy = np.asarray(Image.open(io.BytesIO(record.inversion)), int)[
        2:, 64:, 0
    ].reshape(3, 58, -1)
    assert np.abs(true - recovered).max() <= 1 and np.abs(true - decoy).max() > 50


def test_bad_settings_are_explained(tmp_path):
    with pytest.raises(InputError, match="inversion.rounds: names round 9, but the last is 3"):
        load_job(SMALL | inverting(rounds=[1, 9]))
    np.savez(table := tmp_path / "table.npz", x=np.random.rand(200, 5), y=np.arange(200) % 2)
    data = {"name": "npz", "path": str(table), "holdout": 0}
    with pytest.raises(InputError, match="inversion is scored on images"):
        prepare(load_job(SMALL | inverting() | {"data": data}))
