"""The attacks that read the honest updates."""

import pytest
import torch
from torch.testing import assert_close

from flray.arithmetic.kernels import squared_distances
from flray.arithmetic.ranks import median
from flray.attacks.alie import largest_z
from flray.defenses.base import Aggregate
from flray.defenses.krum import krum_scores
from tests.attacks.helpers import attack, craft, craft_context, matrix, random_matrix

each_direction = pytest.mark.parametrize("direction", ["unit", "sign", "std"])


def krum(rows, f=2):
    best = int(krum_scores(squared_distances(rows), f).argmin())
    return Aggregate(rows[best], torch.arange(len(rows)) == best)


def test_ipm():
    sent = craft(attack("ipm", epsilon=2), torch.ones(1, 2), matrix([1, 0], [3, -2]))
    assert sent.tolist() == [[-4, 2]]


def test_without_honest_clients_the_attackers_own_updates_stand_in():
    assert craft(attack("ipm", epsilon=2), matrix([1, 0], [3, -2])).tolist() == [[-4, 2]] * 2


@pytest.mark.parametrize(
    ("n", "m", "z"), [(10, 2, 0.2533), (50, 24, 1.7507), (10, 10, 1.2816), (2, 1, 0), (1, 1, 0)]
)
def test_alie_z(n, m, z):
    assert largest_z(n, m) == pytest.approx(z, abs=1e-4)


def test_alie():
    honest = matrix([1, 0], [2, 3], [3, 6])  # means 2 and 3, standard deviations 1 and 3
    assert craft(attack("alie", z=-1.5), torch.ones(2, 2), honest).tolist() == [[0.5, -1.5]] * 2
    sent = craft(attack("alie", z=None), torch.ones(2, 2), honest, participants=10)
    assert sent[0].tolist() == pytest.approx([2.2533, 3.76], abs=1e-3)


def test_one_honest_client_has_no_spread_so_the_attackers_join_it():
    assert craft(attack("alie", z=2), matrix([1], [2]), matrix([3])).tolist() == [[4], [4]]


@pytest.mark.parametrize(("name", "first"), [("min_max", 5 - 12**0.5), ("min_sum", 3)])
def test_min_max_and_min_sum_by_hand(name, first):
    # The mean is (5, 0), 2 from each update, and the updates lie 4 apart.
    sent = craft(attack(name, direction="unit"), torch.ones(1, 2), matrix([5, 2], [5, -2]))
    assert sent[0].tolist() == pytest.approx([first, 0])


@each_direction
@pytest.mark.parametrize(("name", "reduce"), [("min_max", torch.amax), ("min_sum", torch.sum)])
def test_min_max_and_min_sum_meet_their_bound_exactly(name, reduce, direction):
    honest = random_matrix(7, 30)
    sent = craft(attack(name, direction=direction), torch.ones(1, 30), honest)
    bounds = reduce(torch.cdist(honest, honest).square(), dim=1)
    bound = bounds.min() if name == "min_sum" else bounds.max()
    assert_close(reduce(torch.cdist(sent, honest).square(), dim=1)[0], bound)
    centre = honest.mean(dim=0)
    p = {"unit": -centre, "sign": -centre.sign(), "std": honest.std(dim=0)}[direction]
    assert torch.cosine_similarity(sent[0] - centre, p, dim=0) > 0.9999


def test_fang_for_krum_by_hand():
    # An honest update scores 32 + 32 and has length sqrt(28), so the bound is (8 + sqrt(28)) / 2.
    # The attackers score 3 (1 + x)^2 + (5 + x)^2, which is first below 64 after three halvings.
    sent = craft(attack("fang", target="krum"), torch.ones(2, 4), 1 + 4 * torch.eye(4))
    assert_close(sent, torch.full((2, 4), -(8 + 28**0.5) / 16))


def test_fang_for_krum_is_picked_and_twice_as_much_is_not():
    honest = random_matrix(8, 200)
    sent = craft(attack("fang", target="krum"), random_matrix(2, 200, seed=1), honest)
    assert krum(torch.cat([honest, sent])).weights[8:].any()
    assert not krum(torch.cat([honest, 2 * sent])).weights[8:].any()


def test_fang_says_when_krum_cannot_be_fooled():
    updates, honest = matrix([10], [10]), 10 + random_matrix(8, 1)
    context = craft_context(updates, honest)
    assert -1e-5 < attack("fang", target="krum").craft(updates, context).item() < 0
    assert context.metrics["picked"] == 0


@pytest.mark.parametrize("target", ["trimmed_mean", "median"])
def test_fang_draws_weights_beyond_the_honest_extreme(target):
    # The extreme honest weights are 4 and -4 where s = 1, and again where s = -1.
    model, honest = torch.tensor([3.0, -5, 5, -3]), matrix([1, 1, -1, -1], [2, 2, -2, -2])
    updates = honest[:1].repeat(500, 1)
    weights = model + craft(attack("fang", target=target), updates, honest, model=model)
    assert weights.amin(dim=0).tolist() == pytest.approx([2, -8, 4, -4], abs=0.05)
    assert weights.amax(dim=0).tolist() == pytest.approx([4, -4, 8, -2], abs=0.05)


@pytest.mark.parametrize(("target", "sign"), [("trimmed_mean", -1), ("median", 1)])
def test_fang_opposes_its_own_rule(target, sign):
    # With the attacker's -2 the median is -1, and the trimmed mean 7/3.
    honest = matrix([-1], [-1], [9], [9])
    sent = craft(
        attack("fang", target=target, signs="rule"), matrix([-2]), honest, model=torch.zeros(1)
    )
    assert sent.sign().item() == sign


def test_mimic_copies_an_extreme_of_the_widest_direction_and_keeps_to_it():
    mimic, honest = attack("mimic", warmup=3), matrix([0, 1], [9, 0], [0, -1], [-9, 0])
    sent = [craft(mimic, torch.ones(1, 2), honest.roll(shift, 0)).tolist() for shift in range(3)]
    assert sent in ([[[9, 0]]] * 3, [[[-9, 0]]] * 3)
    honest[:, 1] *= 100
    assert craft(mimic, torch.ones(1, 2), honest).tolist() == sent[0]


def test_mimic_learns_nothing_from_equal_updates():
    mimic = attack("mimic", warmup=1)
    craft(mimic, torch.ones(1, 2), torch.ones(3, 2))
    sent = craft(mimic, torch.ones(1, 2), matrix([0, 0], [9, 0], [-9, 0]))
    assert sent.abs().tolist() == [[9, 0]]


def test_adaptive_goes_to_its_limit_against_a_mean():
    sent = craft(attack("adaptive", limit=8), torch.ones(1, 1), matrix([1], [3]))
    assert sent.item() == 2 - 8 * 2


def test_adaptive_stops_just_short_of_a_filter_in_ten_tries():
    tries = []

    def below_ten(rows):
        tries.append(rows)
        kept = rows.norm(dim=1) < 10
        return Aggregate(rows[kept].mean(dim=0), kept.double())

    # Strengths 4, then 8 (out), 5.66 (in), 6.73 (out) and 6.17 (out), of the mean norm 2.
    sent = craft(attack("adaptive"), torch.ones(1, 1), matrix([1], [3]), rule=below_ten)
    assert sent.item() == pytest.approx(2 - 2 * 32**0.5)
    assert len(tries) == 10


def test_adaptive_goes_no_further_than_pays():
    sent = craft(
        attack("adaptive"),
        torch.ones(1, 1),
        matrix([1], [3]),
        rule=lambda rows: Aggregate(median(rows)),
    )
    assert sent.item() == 0  # the first rung below both honest updates


@each_direction
def test_adaptive_is_picked_by_krum(direction):
    honest = random_matrix(8, 200)
    sent = craft(attack("adaptive", direction=direction), honest[:2], honest, rule=krum)
    assert krum(torch.cat([honest, sent])).weights[8:].any()
    assert (sent[0] - honest.mean(dim=0)).norm() > 1
