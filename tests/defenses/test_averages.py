import math

import pytest
import torch

from flray.defenses.context import Report
from tests.defenses.helpers import apply, check, context, matrix, normal, rule


def test_fedavg_weights_by_samples():
    check(apply(rule("fedavg"), [[4, 0], [0, 8]], samples=[3, 1]), [3, 2], [3, 1])


def test_fedavg_needs_only_reports_until_it_has_steps():
    reports = [Report(7, 30, 1.0, 1.0), Report(2, 10, 1.0, 5.0)]
    assert rule("fedavg").select(reports, context(2)) == [30, 10]
    assert not rule("fedavg").reads_updates
    assert rule("fedavg", steps="clipping").reads_updates


def test_median_of_odd_and_even_counts():
    check(apply(rule("median"), [[1, 9], [7, -3], [2, 5]]), [2, 5])
    check(apply(rule("median"), [[1, 9], [7, -3], [2, 5], [4, 0]]), [3, 2.5])


def test_trimmed_mean_cuts_each_coordinate_on_its_own():
    rows = [[1, 50], [2, -50], [4, 3], [9, 0], [100, 3]]
    check(apply(rule("trimmed_mean", f=1), rows), [5, 2])
    check(apply(rule("trimmed_mean", f=0), rows), [23.2, 1.2])


def test_trimmed_mean_loses_nothing_to_the_values_it_cuts():
    check(apply(rule("trimmed_mean", f=1), matrix([1e30, 1, 2, 6, -3e38]).float()), [3])


def test_norm_clip_to_the_median_or_a_bound():
    rows = [[1, 0], [0, 5], [6, 8]]
    check(apply(rule("norm_clip"), rows), [4 / 3, 3], [1, 1, 0.5])
    check(apply(rule("norm_clip", bound=1), rows), [1.6 / 3, 0.6], [1, 0.2, 0.1])


def test_fedequal_gives_every_update_the_median_norm_and_an_equal_say():
    check(apply(rule("fedequal"), [[1e-9, 0], [0, 5], [6, 8]]), [8 / 3, 3], [1, 1, 1])
    check(apply(rule("fedequal"), [[0, 0], [0, 5], [6, 8]]), [1, 3], [0, 1, 1])


def test_geometric_median_of_a_triangle_sees_each_side_at_120_degrees():
    result = apply(rule("geometric_median"), [[-1, 0], [1, 0], [0, 5]])
    assert result.update.tolist() == pytest.approx([0, 1 / math.sqrt(3)], abs=1e-5)


def test_geometric_median_goes_to_a_majority_of_the_samples():
    result = apply(
        rule("geometric_median", trust_counts=True), [[-1, 0], [1, 0], [0, 5]], samples=[1, 1, 3]
    )
    assert result.update.tolist() == pytest.approx([0, 5], abs=1e-5)


def test_geometric_median_leaves_an_update_that_sits_on_the_mean():
    result = apply(rule("geometric_median"), [0, 100, 100, 100, -300])
    assert result.update.item() == pytest.approx(100, abs=1e-4)


@pytest.mark.parametrize("count", [20, 100])
@pytest.mark.parametrize("far", [1e3, 1e6, 1e12, 1e30])
@pytest.mark.parametrize("decoys", [[1], [1e9, -1e9]])
def test_geometric_median_is_balanced_though_many_far_updates_sit_on_the_mean(count, far, decoys):
    updates, attackers = normal(count, 50), count * 9 // 20
    updates[: len(decoys)] = far * torch.tensor(decoys).double()[:, None] * updates[0]
    updates[0] += far
    others = torch.cat([updates[: len(decoys)], updates[attackers:]])
    updates[len(decoys) : attackers] = others.mean(dim=0)
    towards = updates - apply(rule("geometric_median"), updates).update
    assert (towards / towards.norm(dim=1, keepdim=True)).mean(dim=0).norm() < 1e-6


@pytest.mark.parametrize("far", [1e12, 1e30])
def test_geometric_median_is_balanced_though_most_updates_are_far_and_light(far):
    updates, samples = normal(10, 50), torch.tensor([10] * 6 + [100] * 4)
    updates[:6] = far * updates[0]
    found = apply(rule("geometric_median", trust_counts=True), updates, samples=samples).update
    towards = (updates - found) / (updates - found).norm(dim=1, keepdim=True)
    assert (samples.double() @ towards).norm() < 1e-6 * samples.sum()


def test_geometric_median_converges_among_updates_that_are_nearly_equal():
    updates = normal(20, 50)
    updates[:4] = updates[4:].mean(dim=0) + 1e-4 * updates[:4]
    limited, longer = (rule("geometric_median", max_iterations=most) for most in (99, 100))
    assert torch.equal(apply(limited, updates).update, apply(longer, updates).update)


@pytest.mark.parametrize("outlier", [0, 1e30])
def test_geometric_median_balances_close_updates_around_a_large_mean(outlier):
    updates = 1e4 + 1e-3 * normal(9, 50)
    updates[4] += outlier
    towards = updates - apply(rule("geometric_median"), updates).update
    assert (towards / towards.norm(dim=1, keepdim=True)).mean(dim=0).norm() < 1e-6


def test_centered_clipping_starts_from_the_last_result():
    defense = rule("centered_clipping", radius=5)
    check(apply(defense, [[2, 0], [0, 20]]), [1, 2.5], [1, 0.25])
    # From (1, 2.5) these lie at (6, 8), (0, 0) and (0, -1).
    check(apply(defense, [[7, 10.5], [1, 2.5], [1, 1.5]]), [2, 3.5], [0.5, 1, 1])


def test_centered_clipping_iterates():
    # 0 moves by (1 + 2) / 2, and then by (-0.5 + 2) / 2.
    check(apply(rule("centered_clipping", radius=2, iterations=2), [1, 9.5]), [2.25], [1, 0.25])


def test_centered_clipping_defaults_to_the_median_distance():
    check(apply(rule("centered_clipping"), [1, 4, 40]), [3], [1, 1, 0.1])


def test_robust_lr_reverses_where_too_few_signs_agree():
    rows = [[1, 4, -1, 0], [2, 4, -2, 4], [3, -2, -6, 4]]  # the signs sum to 3, 1, -3 and 2
    check(
        apply(rule("robust_lr", f=1, trust_counts=True), rows, samples=[2, 1, 1]),
        [1.75, -2.5, -2.5, 2],
    )
    check(
        apply(rule("robust_lr", threshold=3, trust_counts=True), rows, samples=[2, 1, 1]),
        [1.75, -2.5, -2.5, -2],
    )


def test_robust_lr_logs_the_share_that_it_reversed():
    situation = context(2)
    rule("robust_lr").apply(torch.tensor([[1.0, 1, 1, 1], [1, 1, 1, -1]]), situation)
    assert situation.metrics == {"reversed_share": 0.25}
