"""The rules and attacks that were made for gossip, on cases worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from flray.attacks.victim import Victim
from tests.attacks.helpers import attack, craft_context
from tests.defenses.helpers import check, context, matrix, rule
from tests.local import setup_of


def at_node(defense, rows, node, weights=None):
    return defense.apply(matrix(rows), replace(context(len(rows), samples=weights), node=node))


def test_self_centered_clipping_clips_around_the_nodes_own_model():
    result = at_node(rule("self_centered_clipping", radius=2), [11, 10, 2], 1, [1, 2, 1])
    check(result, [10 + 1 / 4 - 2 / 4], [4, 11, 1])


def test_its_default_radius_stands_one_far_neighbour_on_a_ring():
    result = at_node(rule("self_centered_clipping"), [11, 10, 1e9], 1)
    assert result.update.item() == pytest.approx(10 + 2 / 3)


def test_ios_drops_the_farthest_from_each_new_mean_but_never_the_node():
    # The means are 130 / 6 and then 6, from which only the node's own lies farther than 0.
    result = at_node(rule("ios", f=2), [20, 0, 100, 2, 4], 0, [1, 1, 1, 1, 2])
    check(result, [30 / 4], [1, 0, 0, 1, 2])


def test_bridge_trims_the_neighbours_alone():
    check(at_node(rule("bridge", f=1), [[9, 0], [1, 5], [2, 6], [3, 7]], 0), [5.5, 3])


def crafted(name, **parameters):
    """Node 4 at the model 1 holds the updates 2 (its own) and 8, and two attackers'."""
    updates, victim = torch.zeros(2, 1), Victim(4, {1: 1, 2: 1, 4: 4, 7: 2})
    fields = {"honest_clients": (4, 7), "victim": victim, "attacker_share": 1 / 4}
    made = craft_context(updates, torch.tensor([[2.0], [8.0]]), **fields)
    return attack(name, **parameters).craft(updates, made).flatten().tolist()


def test_the_attacks_by_hand():
    assert crafted("isolation") == pytest.approx([-4])  # (4 x 2 + 2 x 8 - 2 x 4) / 8 is 2
    assert crafted("dissensus", epsilon=2) == pytest.approx([-10])
    assert crafted("mean_flip") == pytest.approx([-6 - 1])
    assert crafted("mean_noise", std=1e-6) == pytest.approx([8, 8], abs=1e-4)


@pytest.mark.parametrize(
    ("count", "held"),
    [(4, [[0], [1], [2], [3]]), (2, [[0, 2], [1, 3]]), (5, [[0], [1], [2], [3], [0]])],
)
def test_by_label_gives_client_i_class_i(count, held):
    setup = setup_of(partition="by_label", clients={"count": count})
    labels = (setup.dataset.y_train[setup.split.of(client)] for client in range(count))
    assert [np.unique(each).tolist() for each in labels] == held


def test_the_published_rate_and_scaling():
    data = {"name": "digits", "normalize": [0.5, 0.25]}
    setup = setup_of(data=data, training={"lr": 0.9, "schedule": "inverse_sqrt"})
    assert [setup.config.client_lr(round) for round in (1, 9)] == pytest.approx([0.9, 0.3])
    assert setup.network().module[0](torch.ones(1, 1, 8, 8)).unique().tolist() == [2]
