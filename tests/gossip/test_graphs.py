"""Graphs, their weights, and what is refused before a run."""

import networkx
import numpy as np
import pytest

import flray
from flray import registry
from flray.config.job import load_job
from flray.errors import InputError
from flray.graphs.topology import ONE_SHARE
from flray.grid.cells import prepare
from tests.local import SMALL, setup_of

PATH = {"edges": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5]]}


def gossip(graph, **options):
    return {"name": "gossip", "graph": graph, **options}


def topology(graph, count):
    (variant,) = load_job({"protocol": gossip(graph), "clients": {"count": count}}).variants
    return variant.config.topology


@pytest.mark.parametrize(
    ("graph", "peer"),
    [
        ("ring", networkx.cycle_graph(12)),
        ({"name": "ring", "reach": 3}, networkx.circulant_graph(12, [1, 2, 3])),
        ({"name": "ring", "reach": 99}, networkx.complete_graph(12)),
        ("complete", networkx.complete_graph(12)),
        ("star", networkx.star_graph(11)),
        ({"name": "barabasi_albert", "seed": 5}, networkx.barabasi_albert_graph(12, 2, 5)),
    ],
)
def test_a_graph_has_the_edges_of_networkx(graph, peer):
    assert topology(graph, 12).neighbors == [sorted(peer[node]) for node in range(12)]


@pytest.mark.parametrize("name", registry.built_ins("graph"))
def test_metropolis_weights_are_symmetric_and_add_up_to_one_whoever_is_absent(name):
    found, matrix, present = topology(name, 10), np.eye(10), {0, 1, 2, 4, 5, 7, 8, 9}
    for node in present:
        weights = found.weights(node, present)
        matrix[node, list(weights)] = np.array(list(weights.values())) / sum(weights.values())
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-6)
    assert (matrix.diagonal() > 0).all()


def test_the_weights_of_a_star_by_hand():
    star = topology("star", 4)
    assert star.weights(0, range(4)) == dict.fromkeys(range(4), ONE_SHARE)
    assert star.weights(2, range(4)) == {0: ONE_SHARE // 2, 2: 3 * ONE_SHARE // 2}


def test_a_dense_regular_graph_is_made_at_once():
    found = topology({"name": "random_regular", "d": 96}, 100)
    assert set(map(len, found.neighbors)) == {96}


class Wheel(flray.Graph):
    def pairs(self, nodes):
        return networkx.wheel_graph(nodes).edges


def test_a_plugin_can_use_any_generator():
    assert topology(Wheel, 5).neighbors[:2] == [[1, 2, 3, 4], [0, 2, 4]]


@pytest.mark.parametrize(
    ("graph", "count", "message"),
    [
        ({"edges": [[0, 6]]}, 6, r"protocol.graph: .*edge \[0, 6\].* 0 to 5"),
        ({"edges": [[1, 1]]}, 6, "two different nodes"),
        ({"edges": [0, 1]}, 6, "protocol.graph.edges: .*pairs of ids"),
        ("rign", 6, "Did you mean 'ring'"),
        ("complete", 100_000, "over the limit of 1,000,000 edges"),
        ("ring", 1_000_000, "over the limit of 100,000"),
        ({"name": "random_regular", "d": 3}, 7, "must be even"),
        ({"name": "grid_2d", "rows": 4}, 6, "protocol.graph.rows: .*must divide"),
    ],
)
def test_a_bad_graph_is_refused(graph, count, message):
    with pytest.raises(InputError, match=message):
        topology(graph, count)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"protocol": gossip({"edges": PATH["edges"][:4]})}, "disconnected: .* node 5 to"),
        (
            {"clients": {"count": 6, "attackers": [2]}, "attack": "sign_flip"},
            "without the attackers, node 2: nothing joins nodes 0, 1 to nodes 3, 4, 5",
        ),
        ({"defense": "trimmed_mean"}, "needs 2 neighbours, but node 0 has 1. Also short: node 5"),
        ({"protocol": gossip(PATH, f=[0, 1, 2, 1, 1, 0]), "defense": "ios"}, "node 2 has 2"),
        ({"protocol": gossip(PATH, f=[0])}, "protocol.f: .*each of the 6 nodes"),
        ({"encryption": "two_server"}, "encryption: .*gossip"),
        ({"privacy": {"name": "local", "noise": 1}}, "no epsilon under gossip"),
        ({"privacy": {"name": "central", "noise": 1}}, "no epsilon under gossip"),
        ({"defense": "ppbrfl"}, "reports to a server"),
        ({"algorithm": "scaffold"}, "needs a server"),
        ({"algorithm": "ditto"}, "needs a global model"),
        ({"server": {"optimizer": "adam"}}, "server.optimizer: .*gossip has none"),
        ({"server": {"lr": 0.5}}, "server.lr: .*gossip has none"),
        ({"clients": {"count": 6, "per_round": 3}}, "use clients.dropout"),
        ({"attack": {"name": "alie", "knowledge": "own"}}, "each victim's model"),
        ({"tracking": {"save_updates": 1}}, "gossip has none"),
    ],
)
def test_what_cannot_work_is_named_before_the_run(values, message):
    with pytest.raises(InputError, match=message):
        prepare(load_job(SMALL | {"protocol": gossip(PATH)} | values))


def test_a_disconnected_graph_runs_if_the_user_asks_for_that():
    protocol = gossip({"edges": [[0, 1]]}, allow_disconnected=True)
    assert not prepare(load_job(SMALL | {"protocol": protocol})).cells[0].incompatibility


@pytest.mark.parametrize(("graph", "f"), [("ring", 1), ({"name": "ring", "reach": 4}, 2)])
def test_the_default_f_is_the_attackers_share_of_what_a_node_holds(graph, f):
    values = {"clients": {"count": 40, "attackers": 8}, "defense": "ios"}
    assert setup_of(protocol=gossip(graph), **values).config.defense.f == f
    assert setup_of(protocol=gossip("complete"), **values).config.defense.f == 8
