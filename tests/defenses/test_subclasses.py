"""A subclass of a built-in that replaces a method is run through it, with no declaration."""

import torch

from flray import Aggregate
from flray.arithmetic.matrix import UpdateMatrix
from flray.defenses.coordinate_wise import Median
from flray.defenses.fedavg import FedAvg
from flray.defenses.krum import Krum
from flray.defenses.steps.bucketing import Bucketing, first_buckets
from flray.defenses.steps.clipping import Clipping
from tests.defenses.helpers import context, matrix, rule


def result(defense):
    updates = UpdateMatrix(matrix([1, 2, 3, 5, 100]))
    return defense.apply_to_matrix(updates, context(5)).result.vector().item()


def test_a_rules_own_aggregate_is_called_and_needs_a_tensor():
    class Doubled(Krum):
        def aggregate(self, updates, context):
            return 2 * super().aggregate(updates, context).update

    assert (result(Krum()), result(doubled := Doubled())) == (2, 4)
    assert Krum().part_needing_tensor is None
    assert doubled.part_needing_tensor is doubled


def test_a_rules_own_apply_is_called_and_may_not_see_ciphertexts():
    class Largest(Median):
        def apply(self, updates, context):
            return Aggregate(updates.amax(dim=0))

    largest = Largest(steps=["bucketing"])
    assert result(largest) == 100
    assert largest.part_needing_tensor is largest
    assert first_buckets(largest) is None


def test_a_steps_own_transform_and_finish_are_called():
    class Negating(Clipping):
        def transform(self, updates, context):
            return -updates

    class Adding(Clipping):
        def finish(self, update, context):
            return update + torch.ones_like(update)

    assert result(Median(steps=[negating := Negating()])) == -3
    assert Krum(steps=[negating]).part_reading_coordinates is negating
    assert result(Median(steps=[Adding(bound=2)])) == 3


def test_a_subclass_is_not_taken_for_fedavg_or_for_bucketing():
    class Average(FedAvg): ...

    class Buckets(Bucketing): ...

    assert FedAvg().is_plain_mean
    assert not Average().is_plain_mean
    assert not FedAvg(steps=["clipping"]).is_plain_mean
    assert first_buckets(Median(steps=[Bucketing()]))
    assert not first_buckets(Median(steps=[Buckets()]))


def test_a_defence_tells_its_steps_and_the_attackers_that_it_assumes():
    krum, selector = rule("krum", f=3, steps=["nnm"]), rule("ppbrfl")
    assert (krum.f_if_any, [step.name for step in krum.all_steps]) == (3, ["nnm"])
    assert (selector.f_if_any, selector.all_steps) == (None, ())
