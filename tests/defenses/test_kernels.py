import numpy as np
import pytest
import torch

from flray.arithmetic import blocks, kernels, ranks
from tests.defenses.helpers import exact_squared_distances, matrix, normal


def test_blocks_add_up_to_the_whole(monkeypatch):
    monkeypatch.setattr(blocks, "CPU_BLOCK_VALUES", 1)
    updates, vector, mixing = normal(8, 9001), normal(9001, seed=1), normal(3, 8, seed=2)
    close = torch.testing.assert_close
    close(kernels.norms(updates, vector), (updates - vector).norm(dim=1))
    close(kernels.dots(updates, vector), updates @ vector)
    close(kernels.combine(updates, mixing), mixing @ updates)
    close(kernels.scale_rows(updates, mixing[0]), mixing[0, :, None] * updates)
    close(kernels.gram(updates, vector), (updates - vector) @ (updates - vector).T)
    close(ranks.median(updates), updates.quantile(0.5, dim=0))
    close(ranks.trimmed_mean(updates, 2), updates.sort(dim=0).values[2:6].mean(dim=0))
    close(kernels.sign_sums(updates), updates.sign().sum(dim=0))


def test_distances_are_exact_in_clusters_within_clusters():
    updates = 1e-8 * normal(12, 200)
    updates[:8] += 1e-2 * normal(200, seed=1)
    updates[4:] += 1e4 * normal(200, seed=2)
    updates[0], updates[1], updates[9] = 1e30, 1e30, updates[8]
    torch.testing.assert_close(
        kernels.squared_distances(updates), exact_squared_distances(updates), rtol=1e-8, atol=0
    )


@pytest.mark.parametrize(("count", "keep"), [(5, 3), (6, 4), (9, 3), (8, 8)])
def test_mean_around_median_takes_the_nearest(count, keep):
    updates = normal(count + 1, 200)
    values = updates[1:].numpy()
    nearest = np.abs(values - np.median(values, axis=0)).argsort(axis=0)[:keep]
    found = ranks.mean_around_median(updates, list(range(1, count + 1)), keep)
    np.testing.assert_allclose(found, np.take_along_axis(values, nearest, 0).mean(axis=0))


def test_a_sum_that_overflows_does_not_condemn_a_finite_row():
    rows = [[3e38, 3e38], [1, np.nan], [np.inf, -np.inf], [0, 0]]
    assert kernels.finite_rows(matrix(rows).float()).tolist() == [True, False, False, True]


def test_a_model_without_buffers_gives_rows_of_no_values():
    assert ranks.median(torch.empty(3, 0)).shape == (0,)
    assert kernels.weighted_mean(torch.empty(3, 0), torch.ones(3)).shape == (0,)
