"""Whole cells with no server, in this process."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import flray
from flray import drawing, registry
from flray.attacks.auto.screening import Screening
from flray.defenses.base import Rule
from flray.tasks.scores import CLASSIFICATION
from flray.tracking.graph_picture import graph_picture
from tests.gpu.models import Convolved
from tests.local import SMALL, pretending, setup_of, simulate, simulation_of
from tests.spies import spy

COMPLETE = {"name": "gossip", "graph": "complete"}
RING = {"name": "gossip", "graph": "ring"}
LATTICE = {"name": "gossip", "graph": {"name": "ring", "reach": 3}}
UNEVEN = {"name": "gossip", "graph": {"edges": [[0, 1], [1, 2], [1, 3], [3, 4], [3, 5], [4, 5]]}}
ATTACKED = {"count": 9, "attackers": [2, 6]}
RULES = [name for name, found in registry.built_ins("defense").items() if issubclass(found, Rule)]


def models(run):
    return np.array(list(run.simulation.state.node_models.values()))


def assert_is_the_server(tolerance=1e-5, **values):
    values["clients"] = values.get("clients", {"count": 6}) | {"weights": "equal"}
    run, served = simulate(protocol=COMPLETE, **values), simulate(**values)
    np.testing.assert_allclose(models(run) - served.model, 0, atol=tolerance)
    assert run.series("loss") == pytest.approx(served.series("loss"), rel=1e-3)
    return run, served


def test_on_the_complete_graph_the_mean_is_fedavg_with_equal_weights():
    run, served = assert_is_the_server(partition={"name": "dirichlet", "alpha": 0.3})
    assert run.series("accuracy") == pytest.approx(served.series("accuracy"))
    assert run.last("consensus_error") < 1e-12


@pytest.mark.parametrize(
    ("attack", "defense"),
    [
        ("ipm", "krum"),
        ("alie", "centered_clipping"),
        ("rop", "norm_clip"),
        ("mimic", "median"),
        ("sign_flip", "foolsgold"),
        ("poisonedfl", "trimmed_mean"),
        ("label_flip", "fedavg"),
        ({"name": "badnets", "replace": True}, "fedavg"),
        ("a3fl", "multi_krum"),
        ({"name": "mix", "of": ["adaptive", "gaussian"]}, "geometric_median"),
        ({"name": "scripted", "script": {"direction": "uphill"}}, "median"),
    ],
    ids=str,
)
def test_on_the_complete_graph_an_attack_does_what_it_does_to_a_server(attack, defense):
    run, served = assert_is_the_server(1e-3, clients=ATTACKED, attack=attack, defense=defense)
    for name in ("success_rate", "attackers/weight", "attackers/accepted", "attackers/norm"):
        found, wanted = (np.array(each.series(name), float) for each in (run, served))
        np.testing.assert_allclose(found, wanted, atol=0.011, rtol=1e-3)


def test_buffers_are_averaged_too():
    assert_is_the_server(model=Convolved, data=SMALL["data"] | {"shape": [1, 8, 8]})


def test_a_round_is_training_and_then_the_metropolis_matrix():
    values = {"rounds": 1, "partition": "dirichlet"}
    alone = {"name": "gossip", "graph": {"edges": []}, "scatter": 0.1}
    trained = models(simulate(protocol=alone, **values))
    run = simulate(protocol=UNEVEN | {"scatter": 0.1}, **values)
    twelfths = [
        [9, 3, 0, 0, 0, 0],
        [3, 3, 3, 3, 0, 0],
        [0, 3, 9, 0, 0, 0],
        [0, 3, 0, 3, 3, 3],
        [0, 0, 0, 3, 5, 4],
        [0, 0, 0, 3, 4, 5],
    ]
    np.testing.assert_allclose(wanted := np.array(twelfths) @ trained / 12, models(run), atol=1e-6)
    np.testing.assert_allclose(run.model, trained.mean(axis=0), atol=1e-6)
    assert run.last("consensus_error") == pytest.approx(wanted.var(axis=0).sum(), rel=1e-4)
    assert run.last("bytes/up") == 2 * 6 * run.model.nbytes


def test_isolation_leaves_every_victim_alone_and_accuracy_is_of_their_own_models():
    clients = {"count": 6, "attackers": [0, 5], "attacker_data": "borrowed"}
    values = {"clients": clients, "partition": "by_label"}
    run = simulate(protocol=COMPLETE, attack="isolation", **values)
    alone = simulate(protocol={"name": "gossip", "graph": {"edges": []}}, **values)
    np.testing.assert_allclose(models(run)[1:5], models(alone)[1:5], atol=1e-5)
    setup, right = run.simulation.setup, []
    network, (x, y) = setup.network(), setup.dataset.test(torch.device("cpu")).take(slice(None))
    for model in models(run)[1:5]:
        network.load(torch.from_numpy(model))
        right.append((network.module(x).argmax(dim=1) == y).float().mean().item())
    assert run.last("accuracy") == pytest.approx(np.mean(right))


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_every_rule_runs_at_each_node(name):
    run = simulate(protocol=LATTICE, rounds=2, clients={"count": 8}, defense=name)
    assert np.isfinite(models(run)).all()
    assert run.last("skipped") < 1


class Tally(flray.Rule):
    f: int = 0

    def aggregate(self, updates, context):
        self.state.setdefault("seen", []).append((context.clients, self.f, context.rng.random()))
        context.note(context.node, own=context.clients[context.own_row])
        return updates.mean(dim=0)


def test_each_node_has_its_own_state_stream_and_f():
    run = simulate(protocol=RING | {"f": [0, 1, 2, 3, 4, 5]}, defense=Tally)
    seen = [own["defense"]["seen"] for own in run.simulation.state.nodes.values()]
    assert [each[:2] for each in seen[5]] == [([0, 4, 5], 5)] * 3
    assert len({draw for own in seen for *_, draw in own}) == 6 * 3
    assert [row["own"] for row in run.records[-1]["clients"]] == list(range(6))


def test_a_node_that_drops_out_neither_sends_nor_moves():
    run = simulate(protocol=RING, rounds=1, clients={"count": 6, "dropout": 0.4})
    dropped = [row["status"] == "dropped" for row in run.records[0]["clients"]]
    assert 0 < sum(dropped) < 6
    assert (models(run) == run.simulation.federation.first_model).all(axis=1).tolist() == dropped
    assert run.last("bytes/up") == 2 * (6 - sum(dropped)) * run.model.nbytes


class Poison(flray.Attack):
    def craft(self, updates, context):
        return updates * (torch.nan if context.victim.node % 2 else 1)


def test_what_is_not_finite_is_dropped_by_the_victim_that_gets_it():
    run = simulate(protocol=LATTICE, clients=ATTACKED, attack=Poison, defense="median")
    assert np.isfinite(models(run)).all()


class Trusting(flray.Rule):
    def aggregate(self, updates, context):
        assert updates.isfinite().all()
        return updates.sum(dim=0) * (torch.inf if context.node == 0 else 1 / len(updates))


def test_a_node_that_has_diverged_gives_its_rule_nothing():
    clients = {"count": 6, "attackers": [1]}
    run = simulate(protocol=RING, clients=clients, attack="sign_flip", defense=Trusting, rounds=2)
    assert run.last("attackers/norm") > 0  # its neighbour still attacks node 2
    assert run.records[-1]["final"]["diverged"]
    assert run.last("clients/non_finite") == 1
    assert run.last("skipped") == pytest.approx(1 / 5)


def test_it_gives_the_same_bits_on_more_actors_and_after_resuming(checkpoint_every_round):
    clients = ATTACKED | {"dropout": 0.2, "speed": "lognormal"}
    values = {"attack": "rop", "defense": "centered_clipping", "algorithm": "dsgd"}
    setup = setup_of(protocol=LATTICE, clients=clients, rounds=4, **values)
    whole = list(simulation_of(setup).run())
    resumed = list(simulation_of(setup, workers=pretending(3)).run(whole[1].checkpoint))
    assert str(resumed[-1].record["final"]) == str(whole[-1].record["final"])
    assert resumed[-1].checkpoint == whole[-1].checkpoint
    assert whole[-1].record["metrics"]["simulated_seconds"] > 0


def test_auto_searches_on_one_victim_ruins_all_and_can_be_replayed(monkeypatch):
    values = {"protocol": LATTICE, "clients": ATTACKED, "rounds": 2}
    values["training"] = {"lr": 0.1, "steps": 10}
    searches = spy(monkeypatch, Screening, "leaders")
    run = simulate(attack="auto", **values)
    assert 1 <= len(searches) <= 2
    assert (
        np.nanmax(run.records[-1]["final"]["by_node"]) < 0.4 < simulate(**values).last("accuracy")
    )
    assert simulate(attack=run.records[-1]["final"]["finding"]["replay"], **values).sha == run.sha


def test_auto_ruins_the_nodes_beyond_its_victims_too():
    clients, training = {"count": 6, "attackers": [0]}, {"lr": 0.1, "steps": 10}
    run = simulate(protocol=RING, clients=clients, training=training, attack="auto", rounds=4)
    assert run.series("clients/non_finite") == [0] * 4
    assert np.nanmax(run.records[-1]["final"]["by_node"]) < 0.4


def test_the_picture_has_the_attackers_and_a_shade_for_each_score():
    topology = setup_of(protocol=UNEVEN).config.topology
    values, is_honest = np.array([0, 1, np.nan, 1, 1, 1]), np.arange(6) != 2

    def area(is_honest, values):
        drawn = graph_picture(topology, is_honest, CLASSIFICATION.headline, values)
        return np.asarray(Image.open(io.BytesIO(drawn)))[:, :520]

    red, dark = ((area(is_honest, values) == each).sum() for each in (drawing.RED, drawing.DARKEST))
    assert dark == pytest.approx(4 * red, rel=0.1)
    assert not (area(np.ones(6, bool), values) == drawing.RED).any()
