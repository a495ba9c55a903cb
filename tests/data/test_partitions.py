from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flray.data.client_split import split_among_clients
from flray.data.dataset import Dataset
from flray.data.partitions import Dirichlet, Iid, LabelQuantity
from flray.errors import InputError

LABELS = np.arange(60_000) % 10


def split(labels, partition, **keys):
    return split_among_clients(Dataset(labels, labels, labels, labels, ()), partition, **keys)


def counts(partition, clients, labels=LABELS):
    shards = split(labels, partition, clients=clients, holdout=0, seed=0)
    return shards.class_counts(labels, labels.max() + 1, clients)


@given(
    partition=st.sampled_from([Iid(), Dirichlet(alpha=1e-4), Dirichlet(), LabelQuantity(labels=2)]),
    clients=st.integers(5, 60),
    holdout=st.integers(0, 20),
    seed=st.integers(0, 1000),
)
def test_shards_are_disjoint_complete_and_never_empty(partition, clients, holdout, seed):
    shards = split(LABELS[:400], partition, clients=clients, holdout=holdout, seed=seed)
    rows = [shards.of(client) for client in range(clients)]
    assert all(len(each) for each in rows)
    assert sorted(np.concatenate([*rows, shards.holdout])) == list(range(400))


def test_a_tiny_alpha_with_many_clients_is_skewed_and_complete():
    table = counts(Dirichlet(alpha=0.01), 100)
    assert table.sum() == len(LABELS)
    assert table.sum(axis=1).min() >= 1
    assert np.median(table.max(axis=1) / table.sum(axis=1)) > 0.95


def test_dirichlet_shares_have_the_distributions_variance():
    labels, alpha, clients = np.arange(200_000) % 200, 0.5, 10
    shares = counts(Dirichlet(alpha=alpha), clients, labels) / 1000
    expected = (clients - 1) / (clients**2 * (clients * alpha + 1))
    assert shares.var() == pytest.approx(expected, rel=0.1)


def test_as_many_clients_as_samples_get_one_each():
    assert counts(Dirichlet(alpha=0.01), 200, LABELS[:200]).sum(axis=1).tolist() == [1] * 200


def test_label_quantity_gives_each_client_that_many_classes():
    assert set((counts(LabelQuantity(labels=3), 100) > 0).sum(axis=1)) == {3}


def test_the_holdout_is_the_same_for_every_seed():
    first, second = (split(LABELS, Iid(), clients=3, holdout=50, seed=seed) for seed in (0, 1))
    assert first.holdout.tolist() == second.holdout.tolist()
    assert first.of(0).tolist() != second.of(0).tolist()


@pytest.mark.parametrize(
    ("partition", "clients", "message"),
    [
        (Iid(), 101, "clients.count: 101 clients cannot share 100"),
        (LabelQuantity(labels=11), 5, "partition.labels: must be from 2 to 10"),
        (LabelQuantity(labels=10), 20, "a class of 10 samples cannot go to 20 clients"),
    ],
)
def test_an_impossible_split_is_refused(partition, clients, message):
    with pytest.raises(InputError, match=message):
        counts(partition, clients, LABELS[:100])


def test_a_split_is_drawn_once_and_each_cell_gets_its_own_copy():
    def rows(alpha=0.3, labels=LABELS[:400], **changes):
        keys = {"clients": 5, "holdout": 10, "seed": 0} | changes
        return split(labels, Dirichlet(alpha=alpha), **keys).rows

    first = rows().tolist()
    rows().fill(0)
    with patch.object(Dirichlet, "assign", side_effect=AssertionError):
        assert rows().tolist() == first
    others = (rows(0.4), rows(labels=LABELS[1:401]), rows(seed=1), rows(clients=6), rows(holdout=9))
    assert first not in [each.tolist() for each in others]
