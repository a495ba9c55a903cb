"""What the rules compute from single rows and from a few points, against other libraries."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.cluster import MeanShift, estimate_bandwidth

from flray.arithmetic import rows
from flray.defenses.mean_shift import bandwidth_of, mean_shift
from flray.defenses.tries import Tries
from tests.defenses.helpers import normal
from tests.spies import spy


@pytest.mark.parametrize("seed", range(24))
def test_mean_shift_finds_the_clusters_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count := int(rng.integers(6, 40)), 3))
    points[: count // 3] += seed % 4 * rng.normal(size=3)
    if seed % 2:  # as attackers' are
        points[-count // 4 :] = 3 * points[-1]
    bandwidth = bandwidth_of(points)
    assert bandwidth == pytest.approx(estimate_bandwidth(points, quantile=0.5))
    bandwidth /= 1 + seed % 3 * 3
    with warnings.catch_warnings(action="ignore"):
        theirs = MeanShift(bandwidth=bandwidth, bin_seeding=True, cluster_all=False).fit(points)
    np.testing.assert_array_equal(mean_shift(points, bandwidth), theirs.labels_)


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_largest_values_are_those_of_torch_which_is_asked_only_in_a_tie(is_tied, monkeypatch):
    values = normal(500).round() if is_tied else normal(500)
    wanted = values.topk(150, sorted=False).indices.sort().values
    asked = spy(monkeypatch, torch.Tensor, "topk")
    np.testing.assert_array_equal(rows.largest(values.numpy(), 150).nonzero()[0], wanted)
    assert bool(asked) == is_tied


@pytest.mark.parametrize("count", [2, 127, 128, 300])
def test_a_majority_of_many_signs_does_not_overflow(count):
    signs = [rows.signs(np.array([2.0, -3, 0, (-1) ** row])) for row in range(count)]
    assert rows.majority(signs).tolist() == [1, -1, 0, count % 2]


def test_a_draw_is_shared_only_at_the_same_place_in_the_stream_which_then_moves_on():
    tries, drawn = Tries(), []

    def attempt(skipped, shares):
        rng = np.random.default_rng(0)
        rng.integers(9, size=skipped, dtype=np.uint32)  # each takes half of the stream's word

        def draw():
            drawn.append(shares)
            return rng.integers(1 << 30, dtype=np.uint32)

        return tries.once("draw", rng, draw) if shares else draw(), rng.random()

    for skipped in (0, 1, 2, 0, 1, 2):
        assert attempt(skipped, shares=True) == attempt(skipped, shares=False)
    assert sum(drawn) == 3
