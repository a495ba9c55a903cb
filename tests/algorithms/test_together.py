"""Many clients at once on a dense stack, against each client on its own."""

import pytest
import torch

from flray.clients import together
from flray.clients.step import ClientStep
from flray.errors import CellError
from flray.training import dense
from flray.transports.outbox import Outbox
from flray.workers import InProcess
from tests.local import SMALL, pretending, simulate
from tests.spies import spy

TRAINING = {"lr": 0.3, "batch_size": 30, "weight_decay": 0.01}
CASES = [
    {"partition": {"name": "dirichlet", "alpha": 0.1}, "clients": {"count": 14, "per_round": 9}},
    {"data": SMALL["data"] | {"normalize": True}, "training": TRAINING | {"schedule": "cosine"}},
    {"attack": "label_flip", "defense": "median", "clients": {"count": 7, "attackers": 2}},
    {"attack": "sign_flip", "clients": {"count": 7, "attackers": 2}},
]


def timeless(run):
    return [(record["clients"], record["metrics"]["loss"]) for record in run.records], run.sha


@pytest.mark.parametrize("algorithm", ["local_sgd", "dsgd", {"name": "dsgd", "beta": 0}], ids=str)
@pytest.mark.parametrize("values", CASES, ids=str)
def test_each_client_gets_the_bits_that_it_would_alone(values, algorithm, monkeypatch):
    values = {"algorithm": algorithm, "training": TRAINING} | values
    alone = spy(monkeypatch, ClientStep, "__call__")
    fast = simulate(**values)
    assert len(alone) == 2 * (values.get("attack") == "label_flip")  # until their data is kept
    assert timeless(simulate(workers=pretending(4), **values)) == timeless(fast)
    monkeypatch.setattr(together, "MOST_ROWS", 0)
    assert timeless(simulate(**values)) == timeless(fast)


def test_several_epochs_and_clients_with_too_many_rows_go_together_too(monkeypatch):
    values = {"partition": "dirichlet", "training": {"epochs": 4, "batch_size": 16}}
    alone = spy(monkeypatch, ClientStep, "__call__")
    monkeypatch.setattr(together, "MOST_ROWS", 256)
    fast = simulate(**values, rounds=1)
    assert 0 < len(alone) < 6
    monkeypatch.setattr(together, "MOST_ROWS", 0)
    assert timeless(simulate(**values, rounds=1)) == timeless(fast)


def test_the_cells_of_a_seed_draw_their_batches_once(monkeypatch):
    simulate(seed=27)
    drawn = spy(monkeypatch, together, "epoch_orders")
    simulate(seed=27, defense="median")
    assert not drawn


@pytest.mark.parametrize("algorithm", ["local_sgd", "dsgd"])
def test_threads_change_no_bit(algorithm, monkeypatch):
    def with_threads(worker):
        worker.threads = 3
        return InProcess(worker)

    values = {"algorithm": algorithm, "partition": "dirichlet", "clients": {"count": 30}}
    one = simulate(**values)
    monkeypatch.setattr(together, "WORTH_THREADS", 0)
    passes = spy(monkeypatch, dense, "all_at_once")
    assert timeless(simulate(workers=with_threads, **values)) == timeless(one)
    assert [len(calls) for _, calls in passes] == [3, 3, 3]


def test_short_passes_change_no_bit(monkeypatch):
    one = simulate(algorithm="dsgd", defense="median")
    monkeypatch.setattr(together, "PASS_BYTES", 4 * one.model.nbytes)
    passes = spy(monkeypatch, dense, "all_at_once")
    assert timeless(simulate(algorithm="dsgd", defense="median")) == timeless(one)
    assert len(passes) == 3 * 2


def test_a_momentum_of_another_size_never_reaches_the_kernel():
    simulation = simulate(algorithm="dsgd").simulation
    state = simulation.state.with_clients({0: {"momentum": torch.zeros(3)}})
    with pytest.raises(CellError, match="float32 values each"):
        simulation.federation.play(state)


def test_the_updates_are_written_where_the_server_reads_them(monkeypatch):
    passes, puts = spy(monkeypatch, together.Together, "train"), spy(monkeypatch, Outbox, "put")
    simulate(defense="median", rounds=1)
    ((*_, written),), ((outbox, *_),) = passes, puts
    assert written.data_ptr() == outbox.rows().ctypes.data
