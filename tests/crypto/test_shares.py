"""The two servers' protocol, on matrices that the tests choose."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from flray.crypto import shares
from flray.crypto.share_server import Address, ShareServer
from flray.crypto.two_server import TwoServer
from flray.crypto.worker import CryptoWorker
from flray.defenses.context import Report
from flray.errors import WorkerLost
from flray.transports import shared_matrix
from flray.transports.held import HeldUpdates
from flray.transports.shared_matrix import Parties, ServersInProcess
from flray.transports.two_server import SharedUpdates
from flray.workers import InProcess
from tests.spies import spy

SCHEME = TwoServer()
STEP = 1 / SCHEME.for_parameters.scale
# Unbounded, the first would wrap round to a square of 0, and the second to a word of 0.
WRAPPING = [2.0**32 * STEP, 2.0**64 * STEP, 2.0**63 * STEP, 3e38, SCHEME.range, 1e-45]


def shared(matrix, buffers=0, present=None, servers=None):
    matrix, held = np.asarray(matrix, np.float32), HeldUpdates(InProcess(None))
    clients = range(len(matrix)) if present is None else present
    held.where = {client: (matrix, client) for client in clients}
    parties = Parties(servers or ServersInProcess(), InProcess(CryptoWorker()))
    reports, size = [Report(client, 1, 1.0, 1.0) for client in clients], matrix.shape[1]
    return SharedUpdates(
        reports, held, SCHEME, parties, size - buffers, [slice(0, buffers)][:buffers]
    )


@given(arrays(np.uint64, st.tuples(st.integers(1, 4), st.integers(1, 9))))
def test_beavers_shares_add_up_to_the_products_in_pythons_integers(words):
    triples = shares.deal_triple(*words.shape)
    masked = sum(own - t.mask for own, t in zip(shares.split(words), triples, strict=True))
    found = sum(shares.share_of_products(side, masked, triples[side]) for side in (0, 1))
    exact = words.astype(object)
    assert found.tolist() == (exact @ exact.T % 2**64).tolist()


@pytest.mark.parametrize(("weights", "rows_read"), [([0, 3, 0, 0, 0], 1), ([1, 3, 0, 2, 0], 5)])
def test_a_sum_of_few_shares_reads_only_those(weights, rows_read, monkeypatch):
    server, address = ShareServer(), Address("round", 0, ("parameters", 0))
    server.receive(address, words := np.arange(20, dtype=np.uint64).reshape(5, 4))
    sums, weights = spy(monkeypatch, np, "einsum"), np.array(weights, np.uint64)
    assert server.combine(address, weights).tolist() == (weights @ words).tolist()
    assert [len(rows) for _, _, rows in sums] == [rows_read]


def test_a_case_worked_by_hand():
    updates = shared([[3, 0, 20], [1, -2, 10]], buffers=1)
    rows = updates.rows()
    assert rows.gram().tolist() == [[9, 3], [3, 5]]
    assert rows.squared_distances().tolist() == [[0, 8], [8, 0]]
    assert rows.dots(torch.tensor([1.0, -1.0])).tolist() == pytest.approx([3, 3])
    assert rows.gram(torch.tensor([1.0, 0.0])).numpy() == pytest.approx(np.diag([4, 4]))
    assert updates.weighted_sum(torch.tensor([0.75, 0.25])).tolist() == [2.5, -0.5, 17.5]
    assert updates.lengths().square().tolist() == pytest.approx([409, 105])
    updates.measure_reports(torch.tensor([0.0, 4.0]))
    assert (updates.reports[0].norm, updates.reports[0].cosine) == pytest.approx((3, 0.8))


@given(data=st.data())
def test_extreme_values_and_dropouts_give_the_bounded_rows_products_and_a_count(data):
    extremes = st.sampled_from(WRAPPING + [-value for value in WRAPPING])
    values = st.floats(-2, 2, width=32) | extremes.map(np.float32)
    matrix = data.draw(arrays(np.float32, (5, data.draw(st.integers(1, 6))), elements=values))
    present = sorted(data.draw(st.sets(st.integers(0, 4), min_size=1)))
    updates, true = shared(matrix, present=present), matrix[present].astype(float)
    lengths = np.linalg.norm(true, axis=1, keepdims=True)
    bounded = true * SCHEME.range / np.maximum(lengths, SCHEME.range)
    distances = np.linalg.norm(bounded[:, None] - bounded, axis=2)
    assert updates.rows().squared_distances().sqrt().numpy() == pytest.approx(distances, abs=2e-5)
    weights = data.draw(arrays(float, len(present), elements=st.floats(-3, 3)))
    found = updates.rows().mixed(torch.from_numpy(weights)).vector().numpy()
    assert found == pytest.approx(weights @ bounded, rel=1e-6, abs=1e-5)
    assert bool(updates.traffic(1, 1, 0)["clipped_values"]) == (lengths > SCHEME.range).any()


def test_the_first_wrapping_value_would_have_had_no_length():
    words = shares.to_words(np.array([[WRAPPING[0] / STEP]]))
    assert shares.products(words, words) == 0


def test_chunks_change_no_bit(monkeypatch):
    matrix, vector = np.random.default_rng(0).normal(size=(4, 2500)), torch.linspace(-1, 1, 2400)

    def answers():
        updates = shared(matrix, buffers=100)
        found = updates.rows().gram(), updates.rows().dots(vector), updates.lengths()
        return [each.tolist() for each in (*found, updates.weighted_sum(torch.ones(4) / 4))]

    whole = answers()
    monkeypatch.setattr(shared_matrix, "CHUNK_WORDS", 1)
    assert answers() == whole


class Overheard(ServersInProcess):
    def __init__(self):
        super().__init__()
        self.heard, self.said = ({}, {}), ({}, {})

    def map(self, method, calls, **options):
        for reply in super().map(method, calls, **options):
            self.heard[reply.call][method] = calls[reply.call][1:]
            self.said[reply.call][method] = reply.held
            yield reply


def is_uniform(words):
    """In each byte of a word. The shares are not seeded, so the level is one in a billion."""
    columns = np.ascontiguousarray(words).view(np.uint8).reshape(-1, 8).T
    return all(stats.chisquare(np.bincount(c, minlength=256)).pvalue > 1e-9 for c in columns)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_each_servers_view_is_uniform_and_lacks_the_others_share(value):
    servers = Overheard()
    shared(np.full((40, 500), value), servers=servers).rows()
    own = [heard["receive"][0] for heard in servers.heard]
    assert (shares.join(*own) * STEP == value).all() and not is_uniform(own[0] + own[1])
    for side, heard in enumerate(servers.heard):
        (triple,), theirs = heard["masked"], servers.said[1 - side]["masked"]
        opened = servers.said[side]["masked"] + theirs
        view = [own[side], triple.mask, triple.products, theirs, opened]
        assert all(map(is_uniform, [*view, opened + triple.mask, own[side] + theirs]))
        assert not any(np.isin(each, own[1 - side]).any() for each in view)


def test_rows_are_never_opened():
    updates = shared(np.eye(3))
    for read in (updates.matrix, updates.rows().matrix, lambda: updates.rows().trimmed_mean(0)):
        with pytest.raises(PermissionError):
            read()
    assert not updates.opened()


def test_a_server_refuses_the_others_share_and_says_when_it_has_lost_its_own():
    server, share = ShareServer(), np.ones((2, 2), np.uint64)
    server.receive(address := Address("round", 0, ("parameters", 0)), share)
    with pytest.raises(PermissionError):
        server.receive(address._replace(side=1), share)
    server.load()
    with pytest.raises(WorkerLost):
        server.combine(address, share[0])
