"""What a defence never sees, the buffers and the sample counts, does not get past it."""

import numpy as np
import pytest
import torch
from torch import nn

import flray
from flray import registry
from flray.arithmetic.matrix import UpdateMatrix
from flray.defenses.buffers import BufferBound
from flray.defenses.context import Report
from tests.local import simulate


class Normalised(flray.Model):
    def build(self, data):
        hidden = [nn.LazyLinear(16), nn.BatchNorm1d(16), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, data.classes))


class ScalesItsInputs(flray.Attack):
    """BatchNorm hides that from the parameters."""

    def poison_data(self, x, y, context):
        return 100 * x, y


class WritesItsBuffers(flray.Attack):
    variance: float
    mean: float = 0.0

    def after_training(self, x, y, context):
        for layer in context.network.module.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.running_var.fill_(self.variance)
                layer.running_mean.add_(self.mean)


DIGITS = {"data": "digits", "rounds": 6, "training": {"lr": 0.1}}
ONE_IN_TEN = DIGITS | {"model": Normalised, "clients": {"count": 10, "attackers": 1}}
BUCKETS = {"name": "bucketing", "size": 2}
GUARDED = [
    *(
        (defense, "none")
        for defense in [
            "krum",
            "multi_krum",
            "geometric_median",
            "norm_clip",
            "fedequal",
            "fltrust",
            "ppbrfl",
        ]
    ),
    ({"name": "fedavg", "steps": ["clipping"]}, "none"),
    ("ppbrfl", "she"),
    ({"name": "norm_clip", "steps": [BUCKETS]}, "she"),
    ("ppbrfl", "two_server"),
    ("multi_krum", "two_server"),
]


@pytest.mark.parametrize(("defense", "encryption"), GUARDED, ids=str)
def test_one_attacker_in_ten_does_no_harm_through_the_buffers(defense, encryption):
    cell = ONE_IN_TEN | {"defense": defense, "encryption": encryption}
    clean = simulate(**cell).last("accuracy")
    assert clean > 0.75
    liar = WritesItsBuffers(variance=400, mean=50, lie=True)
    for attack in (ScalesItsInputs(), WritesItsBuffers(variance=-100), liar):
        assert simulate(**cell, attack=attack).last("accuracy") > clean - 0.1


@pytest.mark.parametrize(
    "values", [{}, {"defense": "norm_clip", "server": {"buffers": "weighted"}}]
)
def test_without_a_bound_that_attacker_wrecks_the_model(values):
    assert simulate(**ONE_IN_TEN | values, attack=ScalesItsInputs()).last("accuracy") < 0.5


def test_a_selector_gives_the_same_buffers_under_a_cipher():
    cell = ONE_IN_TEN | {"defense": "ppbrfl", "attack": ScalesItsInputs(), "rounds": 3}
    plain, hidden = (simulate(**cell, encryption=each).model for each in ("none", "she"))
    assert np.abs(plain - hidden).max() < 1e-3


@pytest.mark.parametrize(
    "values",
    [
        {"defense": "fltrust", "clients": {"count": 10, "attackers": 6}},
        {"defense": "norm_clip", "clients": {"count": 20, "attackers": 4, "per_round": 4}},
        {"defense": {"name": "norm_clip", "steps": [BUCKETS]}, "encryption": "she"},
    ],
    ids=["a majority", "a majority by chance", "a majority of the buckets"],
)
def test_nor_do_attackers_that_are_half_of_a_round(values):
    cell = ONE_IN_TEN | {"clients": {"count": 10, "attackers": 3}, "rounds": 12} | values
    clean, attacked = (simulate(**cell, attack=each) for each in ("none", ScalesItsInputs()))
    assert attacked.last("accuracy") > clean.last("accuracy") - 0.15 > 0.6


def mean_of(values, accepted, attackers=1, variance=1e4):
    bound = BufferBound({"running_var": slice(0, 1)}, attackers, 0.0).at(torch.tensor([variance]))
    return float(
        bound.combined([UpdateMatrix(torch.tensor(values)[:, None])], torch.tensor(accepted))
    )


def test_the_bounded_mean_by_hand():
    values = [1.0, 2.0, 3.0, 6.0, 1000.0]
    assert mean_of(values, [1, 1, 1, 1, 1]) == 3
    assert mean_of(values, [1, 1, 0, 0, 1]) == 1.5
    # A single choice may be the attacker, so all that are near count.
    assert mean_of(values, [0, 0, 0, 0, 1]) == mean_of(values, [1, 0, 0, 0, 0]) == 3
    # Where the config has no honest majority, or a round is tied, the shorter changes count.
    assert mean_of([1.0, 3.0, 900.0, 900.0, 900.0], [1] * 5, attackers=3) == 2
    assert mean_of([1.0, 3.0, 900.0, 900.0], [1] * 4) == 2
    # A majority by chance can double a variance, and clients that agree can do more.
    assert mean_of([1.0, 900.0, 900.0, 900.0], [1] * 4, variance=5.0) == 5
    assert mean_of([900.0] * 4, [1] * 4, variance=5.0) == 900


def test_a_sum_that_is_longer_than_its_reports_allow_changes_nothing():
    bound = BufferBound({"other": slice(0, 2)}, 1, 0.0).at(torch.full((2,), 9.0))
    reports = [Report(client, 1, 1.0, 1.0, (length,)) for client, length in enumerate([4, 6, 90])]
    assert bound.weights(reports, torch.ones(3)).tolist() == [1, 1, 0]
    shares = torch.tensor([0.5, 0.5, 0], dtype=torch.float64)
    assert bound.audited(torch.tensor([3.0, 4.0]), reports, shares).tolist() == [3, 4]
    assert bound.audited(torch.tensor([3.0, 5.0]), reports, shares).tolist() == [0, 0]


FLIPS = {"name": "sign_flip", "scale": 1}
CLAIMS = FLIPS | {"claim_samples": 10**9}
FEW = {"clients": {"count": 8, "attackers": 1}, "rounds": 2}
ROBUST = [
    *sorted(registry.built_ins("defense").keys() - {"fedavg"}),
    {"name": "fedavg", "steps": ["clipping"]},
    {"name": "geometric_median", "steps": ["bucketing"]},
]


@pytest.mark.parametrize("defense", ROBUST, ids=str)
def test_a_false_count_changes_no_bit_under_a_robust_rule(defense):
    true, false = (simulate(**FEW, defense=defense, attack=each) for each in (FLIPS, CLAIMS))
    assert true.sha == false.sha
    assert [row["claimed_samples"] for row in false.records[0]["clients"] if row["malicious"]] == [
        10**9
    ]


def test_a_false_count_does_not_reach_scaffolds_control():
    cell = FEW | {"defense": "median", "algorithm": "scaffold"}
    assert simulate(**cell, attack=FLIPS).sha == simulate(**cell, attack=CLAIMS).sha


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"encryption": "she"},
        {"clients": {"count": 120, "attackers": 1}},  # the workers add the honest updates up
        {"defense": {"name": "geometric_median", "trust_counts": True}},
        {"attack": {"name": "mix", "of": [FLIPS], "claim_samples": 10**9}},
    ],
    ids=str,
)
def test_a_false_count_takes_over_where_counts_are_trusted(values):
    assert simulate(**FEW | {"attack": CLAIMS} | values).last("attackers/weight") > 0.99


def test_nobody_is_asked_for_a_count_where_all_weigh_alike():
    clients = {"count": 8, "attackers": 1, "weights": "equal"}
    assert simulate(attack=CLAIMS, clients=clients).last("attackers/weight") == 1 / 8


def test_counts_given_to_aggregate_are_the_callers_own_word():
    updates = [[0.0], [1.0], [10.0]]
    assert flray.aggregate("geometric_median", updates, [1, 1, 5]) == pytest.approx([10], abs=1e-3)
    assert flray.aggregate("geometric_median", updates) == pytest.approx([1], abs=1e-3)
