"""ARC, CAF, AlignIns, LASA, FLDetector and DeepSight, on cases worked by hand."""

import numpy as np
import pytest
import torch
from scipy.optimize import LbfgsInvHessProduct
from sklearn.cluster import KMeans

from flray.defenses import deepsight, fldetector
from flray.errors import CellError
from tests.defenses.helpers import apply, check, context, matrix, normal, rule, step
from tests.local import setup_of, simulate, simulation_of


def test_arc_clips_the_longest_to_the_next():
    # n = 6 and f = 2 clip floor(4 x 4 / 6) = 2.
    found = step("arc", f=2).transform(matrix([3, -50, 1, -4, 8, 2]), context(6))
    assert found.updates.flatten().tolist() == [3, -4, 1, -4, 4, 2]
    assert step("arc", f=0).transform(matrix([3, -50]), context(2)).updates[1] == -50


def test_caf_by_hand():
    # The mean is 3, so t is 9, 4, 1 and 36. The weights left add up to 2.61, above n - 2f = 2,
    # and have the lesser variance. The next step leaves 1.1, and is not looked at.
    weights = np.array([27, 32, 35, 0]) / 36
    check(apply(rule("caf", f=1), [0, 1, 2, 9]), [(32 + 70) / 94], weights)
    check(apply(rule("caf", f=0), [0, 1, 2, 9]), [3], [1] * 4)


def test_caf_is_the_filter_on_the_covariance_itself():
    rows = normal(15, 6)
    rows[:3] += 4
    x, weights, found = rows.numpy(), np.ones(15), []
    while weights.sum() > 15 - 2 * 4:
        mean = np.average(x, axis=0, weights=weights)
        values, vectors = np.linalg.eigh(np.cov(x.T, aweights=weights, ddof=0))
        found.append((values[-1], mean, weights))
        t = ((x - mean) @ vectors[:, -1]) ** 2 * (weights > 0)
        weights = weights * (1 - t / t.max())
    assert len(found) > 2
    check(apply(rule("caf", f=4), rows), *min(found, key=lambda each: each[0])[1:])


def test_arc_and_caf_give_the_same_under_two_servers():
    defense = {"name": "caf", "steps": ["arc"]}
    assert not rule(**defense).part_reading_coordinates
    values = {"defense": defense, "attack": "ipm", "clients": {"count": 7, "attackers": 2}}
    plain, private = simulate(**values), simulate(**values, encryption="two_server")
    np.testing.assert_allclose(private.model, plain.model, atol=1e-4)


def test_alignins_by_hand():
    rows = [[0, 4, 3, 0], [0, 8, 6, 0], [0, 12, 9, 0], [0, -4, -3, 0], [12, 5, 0, 0]]
    # Cosines 0, 0, 0, 0 and 12/13 leave out the last; agreements 1, 1, 1, 0 and 1 the fourth.
    # The rest are clipped to 10 and weighted 1 : 1 : 2.
    situation = {"model": matrix([[1, 0, 0, 0]])[0], "samples": [1, 1, 2, 9, 9]}
    found = apply(rule("alignins", fraction=0.5, trust_counts=True), rows, **situation)
    check(found, [0, 7, 5.25, 0], [1, 1, 4 / 3, 0, 0])


def test_lasa_by_hand():
    situation = context(5)
    situation.layers = {"weight": slice(0, 4), "bias": slice(4, 5)}
    situation.shapes = {"weight": (2, 2), "bias": (1,)}
    usual = [12, 4, 0.2, 0.1, 3]
    rows = matrix([usual, usual, [2 * v for v in usual], [-12, -4, 0.2, 0.1, 3], [*usual[:4], -3]])
    # The third is clipped. Each loses its two least weights. The fourth's weights have the wrong
    # signs, as has the fifth's bias, and each still counts in its other layer.
    found = rule("lasa", sparsity=0.25).apply(rows, situation)
    check(found, [12, 4, 0, 0, 3], [1, 1, 0.5, 0.2, 0.8])


def test_the_hessian_is_the_inverse_of_scipys():
    steps, vector = normal(3, 7), normal(7, seed=1)
    changes = steps * torch.arange(1, 8)
    changes /= changes[-1] @ steps[-1] / (steps[-1] @ steps[-1])  # SciPy starts from the identity
    product = fldetector.hessian_times(list(zip(steps, changes, strict=True)), vector)
    inverse = LbfgsInvHessProduct(steps.numpy(), changes.numpy())
    np.testing.assert_allclose(inverse @ product.numpy(), vector)
    turned = fldetector.hessian_times(list(zip(steps, -5 * changes, strict=True)), vector)
    np.testing.assert_allclose(turned, -5 * product)


def test_two_means_and_the_gap():
    rng = np.random.default_rng(0)
    values = rng.normal(size=30)
    least, within = fldetector.two_means(values)
    fitted = KMeans(2, n_init=20, random_state=0).fit(values[:, None])
    assert within == pytest.approx(fitted.inertia_)
    assert len(set(fitted.labels_[values >= least])) == 1
    assert not fldetector.has_clusters(values, rng)
    assert not fldetector.has_clusters(np.ones(30), rng)
    assert fldetector.has_clusters(np.r_[values[:25], values[25:] + 20], rng)


@pytest.mark.parametrize("verdict", ["final", "each_round"])
def test_fldetector_expels_those_whom_a_shared_quadratic_does_not_explain(verdict):
    """Honest clients differ far more from each other than the two erratic ones do from them."""
    defense = rule("fldetector", window=3, start=8, rule="mean", verdict=verdict)
    optima, model, expelled = 10 * normal(12, 8), normal(8, seed=1), []
    for round in range(1, 16):
        updates = 0.1 * (optima - model) + 1e-3 * normal(12, 8, seed=round + 50)
        updates[[2, 9]] += 0.05 * normal(2, 8, seed=round) * (round <= 8)
        situation = context(12, model=model, seed=round)
        situation.round = round
        update, weights = defense.apply(updates, situation)
        expelled.append((weights == 0).nonzero().flatten().tolist())
        np.testing.assert_allclose(update, updates[weights > 0].mean(dim=0))
        model = model + update
    assert expelled[:8] == [[]] * 7 + [[2, 9]]
    assert (expelled[-1] == [2, 9]) == (verdict == "final")


def test_fldetector_resumes_with_clients_who_come_and_go():
    defense = {"name": "fldetector", "window": 2, "start": 1, "verdict": "each_round"}
    clients = {"count": 12, "per_round": 9, "attackers": 3}
    setup = setup_of(defense=defense, attack="gaussian", clients=clients, rounds=9)
    whole = list(simulation_of(setup).run())
    assert (
        list(simulation_of(setup).run(whole[4].checkpoint))[-1].checkpoint == whole[-1].checkpoint
    )
    last = whole[-1].record["metrics"]
    assert last["attackers/accepted"] == 0 < last["attackers/present"]


def test_class_energies_by_hand():
    matrices = torch.tensor([[[1.0, -2], [0, 2], [0, 0], [0, 1]]])
    energies, counts = deepsight.class_energies(matrices, torch.tensor([[1.0, -1, 0, 1]]).double())
    np.testing.assert_allclose(energies, [np.array([16, 9, 0, 4]) / 29])
    assert counts.tolist() == [2]  # 4 is not above a quarter of 16


@pytest.mark.parametrize(("attackers", "rejected"), [(5, 5), (2, 0)])
def test_deepsight_finds_updates_for_one_class_if_they_make_a_cluster(attackers, rejected):
    updates = 0.01 * normal(15, 40).float()
    updates[:attackers, :9] += 0.2
    updates[:attackers, 36] += 0.2
    found = apply(rule("deepsight"), updates, root=normal(40, seed=1).float())
    lengths = updates.norm(dim=1, keepdim=True)
    clipped = updates * (lengths.median() / lengths).clamp(max=1)
    assert (found.weights == 0).nonzero().flatten().tolist() == list(range(rejected))
    torch.testing.assert_close(found.update, clipped[rejected:].mean(dim=0))


def test_deepsight_says_so_if_it_finds_no_output_layer():
    situation = context(5, root=normal(40).float())
    with pytest.raises(CellError, match="needs a model whose trainable output layer"):
        rule("deepsight").apply(normal(5, 40).float(), situation)


@pytest.mark.parametrize(
    "like", [torch.tensor([[3, 9], [4, 4]]), matrix([[0, 50], [1, 70]]).float()]
)
def test_deepsight_draws_ids_and_table_rows_in_their_range(like):
    drawn = deepsight._random_inputs(like, 500, np.random.default_rng(0))
    assert drawn.dtype == like.dtype and like.min() <= drawn.min() and drawn.max() <= like.max()
    assert not like.is_floating_point() or drawn[:, 1].min() >= 50
