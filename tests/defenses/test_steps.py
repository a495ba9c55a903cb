import pytest
import torch

from flray.errors import InputError
from tests.defenses.helpers import apply, check, context, matrix, rule, step


def test_nnm_mixes_each_update_with_its_nearest():
    mixed = step("nnm", f=1).transform(matrix([0, 3, 6, 30]), context(4))
    assert mixed.updates.flatten().tolist() == pytest.approx([3, 3, 3, 13])
    assert (3 * mixed.mixing).tolist() == [[1, 1, 1, 0]] * 3 + [[0, 1, 1, 1]]


def test_nnm_includes_each_update_among_its_copies():
    mixed = step("nnm", f=1).transform(matrix([5, 5, 5]), context(3))
    assert mixed.mixing.diagonal().tolist() == [0.5] * 3


def test_weights_are_traced_back_through_the_mixing():
    check(apply(rule("krum", f=0, steps="nnm"), [0, 3, 6, 30]), [3], [1, 1, 1, 0])


def test_bucketing_averages_a_random_partition():
    updates, seen = torch.eye(5, dtype=torch.float64), set()
    for seed in range(5):
        buckets, mixing = step("bucketing").transform(updates, context(5, seed=seed))
        assert torch.equal(buckets, mixing)
        assert buckets.sort().values[:, -2:].tolist() == [[0.5, 0.5], [0.5, 0.5], [0, 1]]
        assert (buckets > 0).sum(dim=0).tolist() == [1] * 5
        seen.add(str(buckets))
    assert len(seen) > 1


def test_a_bucket_holds_the_samples_of_its_members():
    check(
        apply(rule("fedavg", steps="bucketing", trust_counts=True), [1, 2, 3, 4, 20]), [6], [1] * 5
    )


def test_clipping_to_the_median_or_a_bound():
    updates = matrix([[0, 0], [0, 5], [6e30, 8e30]]).float()
    for parameters, wanted in [({}, [0, 0, 0, 5, 3, 4]), ({"bound": 1}, [0, 0, 0, 1, 0.6, 0.8])]:
        clipped, mixing = step("clipping", **parameters).transform(updates, context(3))
        assert clipped.flatten().tolist() == pytest.approx(wanted)
        assert mixing is None


def test_clipping_adds_its_noise_once_to_the_result():
    defense = rule("fedavg", steps={"name": "clipping", "noise": 0.1})
    first, again, other = (
        apply(defense, torch.zeros(9, 10_000), seed=seed).update for seed in (0, 0, 1)
    )
    assert first.std() == pytest.approx(0.1, rel=0.03)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_steps_run_in_order():
    clip = {"name": "clipping", "bound": 2}
    check(apply(rule("median", steps=[clip, "bucketing"]), [0, 10]), [1])
    check(apply(rule("median", steps=["bucketing", clip]), [0, 10]), [2])


@pytest.mark.parametrize(
    ("steps", "required"),
    [
        ("clipping", 5),
        ("bucketing", 9),
        ({"name": "bucketing", "size": 3}, 13),
        ({"name": "nnm", "f": 4}, 9),
        (["bucketing", {"name": "nnm", "f": 4}], 17),
    ],
)
def test_steps_raise_the_required_count(steps, required):
    assert rule("krum", f=1, steps=steps).required_updates() == required


def test_a_rule_that_follows_clients_refuses_buckets():
    with pytest.raises(InputError, match="merges clients"):
        rule("foolsgold", steps="bucketing")
