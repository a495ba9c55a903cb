"""Who attacks, whose data they hold, how clients are weighed, and normalised images."""

import numpy as np
import pytest
import torch

import flray
from flray.cell.cohort import Population
from flray.models.network import CPU
from tests.local import SMALL, setup_of, simulate

SKEWED = {"partition": {"name": "similarity", "share": 0}}


def attackers(**clients):
    config = setup_of(clients=clients).config
    return Population(config.clients, 0).attackers.tolist(), config.clients.assumed_attackers


def test_attackers_are_given_by_a_count_or_by_their_ids():
    assert attackers(count=12, attackers=3) == attackers(count=12, malicious=0.25)
    assert attackers(count=13, attackers=[12, 0, 4]) == ([0, 4, 12], 3)
    assert attackers(count=13, attackers=3, per_round=5)[1] == 2
    assert attackers(count=4, attackers=[]) == ([], 1)


@pytest.mark.parametrize(
    ("clients", "message"),
    [
        ({"attackers": 2, "malicious": 0.2}, "both say who attacks"),
        ({"attackers": 0.2}, "For 0.2 use clients.malicious"),
        ({"attackers": 1.0}, "For 1 use clients.malicious"),
        ({"attackers": [0, -1]}, "each item should be greater than or equal to 0, but one is -1"),
        ({"attackers": 11}, "includes them, is 10"),
        ({"attackers": [10]}, "ids are 0 to 9"),
        ({"attackers": [1, 1]}, "twice"),
        ({"attackers": 10, "attacker_data": "borrowed"}, "needs an honest client"),
    ],
)
def test_attackers_that_cannot_be_are_refused(clients, message):
    with pytest.raises(flray.InputError, match=message):
        setup_of(clients=clients)


def test_attackers_that_borrow_leave_all_the_data_to_the_honest():
    alone = setup_of(clients={"count": 4}, **SKEWED).split
    setup = setup_of(
        clients={"count": 6, "attackers": [0, 3], "attacker_data": "borrowed"}, **SKEWED
    )
    for place, client in enumerate([1, 2, 4, 5]):
        np.testing.assert_array_equal(setup.split.of(client), alone.of(place))
    for rows in map(setup.split.of, (0, 3)):
        assert len(set(rows)) == 95
        assert set(rows) <= set(alone.rows)
        assert set(setup.dataset.y_train[rows]) == {0, 1, 2, 3}


class PlainMean(flray.Rule):
    def aggregate(self, updates, context):
        return updates.mean(dim=0)


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"encryption": "she"},
        {
            "algorithm": "fedprox",
            "defense": {"name": "fedavg", "steps": [{"name": "clipping", "bound": 1e9}]},
        },
    ],
)
def test_equal_weights_make_fedavg_the_plain_mean(values):
    uneven = {"partition": "dirichlet", "algorithm": values.get("algorithm", "local_sgd")}
    run = simulate(**uneven | values, clients={"count": 6, "weights": "equal"})
    np.testing.assert_allclose(run.model, simulate(**uneven, defense=PlainMean).model, atol=1e-4)
    assert not np.allclose(run.model, simulate(**uneven).model, atol=1e-3)
    assert sum(row["samples"] for row in run.records[0]["clients"]) == 380


class Pictures(flray.DataSource):
    def load(self, rng):
        x = (rng.random((90, 3, 6, 6)) * np.array([255, 40, 0])[:, None, None]).astype(np.uint8)
        y = np.arange(90) % 2
        return x[:70], y[:70], x[70:], y[70:]


def test_normalised_channels_have_mean_0_and_spread_1_inside_the_model():
    setup, plain = (setup_of(data=Pictures(normalize=each)) for each in (True, False))
    x = setup.dataset.train(CPU).take(slice(None)).x
    seen = setup.network().module[0](x)
    torch.testing.assert_close(seen.mean((0, 2, 3)), torch.zeros(3))
    torch.testing.assert_close(seen.std((0, 2, 3), correction=0), torch.tensor([1.0, 1, 0]))
    assert setup.dataset.fingerprint != plain.dataset.fingerprint
    np.testing.assert_array_equal(setup.dataset.x_train, plain.dataset.x_train)


def test_a_dense_stack_behind_the_normalisation_trains_as_autograd_does(monkeypatch):
    values = {"data": Pictures(normalize=True), "model": {"name": "mlp", "hidden": [8, 5]}}
    assert setup_of(**values).trainer().dense
    fast = simulate(**values)
    monkeypatch.setattr("flray.training.dense.DenseStack.of", lambda *_: None)
    np.testing.assert_allclose(simulate(**values).model, fast.model, atol=1e-5)


def test_values_that_keep_their_size_are_not_normalised():
    with pytest.raises(flray.InputError, match="is for images"):
        setup_of(data=SMALL["data"] | {"normalize": True, "read_as": "values"})


@pytest.mark.parametrize(
    ("model", "parameters"),
    [("lenet", 431_080), ("cnn2", 1_199_882), ({"name": "mlp", "hidden": [200, 200]}, 199_210)],
)
def test_other_papers_networks_have_their_size(model, parameters):
    data = SMALL["data"] | {"shape": [1, 28, 28], "classes": 10}
    assert len(setup_of(data=data, model=model).network().parameters) == parameters


@pytest.mark.parametrize(("share", "least", "most"), [(0, 1, 1), (0.5, 0.5, 0.6), (1, 0.1, 0.16)])
def test_similarity_mixes_a_share_into_sorted_runs(share, least, most):
    labels, rng = np.arange(5000) % 10, np.random.default_rng(0)
    partition = setup_of(partition={"name": "similarity", "share": share}).config.partition
    owners = partition.assign(labels, 10, rng)
    counts = np.array([np.bincount(labels[owners == c], minlength=10) for c in range(10)])
    assert counts.sum(axis=1).tolist() == [500] * 10
    assert least <= counts.max(axis=1).mean() / 500 <= most


def test_two_shards_give_a_client_at_most_two_classes():
    labels = np.arange(2000) % 10
    owners = setup_of(partition="shards").config.partition.assign(
        labels, 20, np.random.default_rng(0)
    )
    assert np.bincount(owners).tolist() == [100] * 20
    assert {len(set(labels[owners == client])) for client in range(20)} <= {1, 2}
    assert max(len(set(labels[owners == client])) for client in range(20)) == 2
