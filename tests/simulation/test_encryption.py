import gc
import tracemalloc
import types
from dataclasses import replace

import numpy as np
import pytest
import torch

from flray.crypto.she import SecretKey, She
from flray.randomness import stream
from flray.stopwatch import Stopwatch
from flray.transports import encrypted as encrypted_updates
from flray.transports.encrypted import add_ciphertexts
from tests.local import setup_of, simulate, simulation_of


@pytest.mark.slow
def test_she_matches_the_plain_aggregate_for_resnet18_and_its_buffers():
    data = {"name": "synthetic", "samples": 24, "test_samples": 4, "classes": 4, "holdout": 0}
    values = {"model": "resnet18", "data": data, "clients": {"count": 2}, "rounds": 1}
    plain, encrypted = simulate(**values), simulate(**values, encryption="she")
    federation = plain.simulation.federation
    assert (
        np.abs(plain.model - federation.first_model)[federation.server.layout.parameters :].max()
        > 0.05
    )
    assert np.abs(encrypted.model - plain.model).max() < 1e-5
    assert encrypted.last("clipped_values") == 0


@pytest.mark.parametrize("scheme", ["ckks", {"name": "paillier", "bits": 512}], ids=str)
def test_the_other_ciphers_match_the_plain_run(scheme):
    assert np.abs(simulate(encryption=scheme).model - simulate().model).max() < 1e-5


def test_selected_only_changes_the_cost_and_no_result():
    values = {"defense": "ppbrfl", "clients": {"count": 12}}
    everyone = simulate(**values, encryption="she")
    few = simulate(**values, encryption={"name": "she", "selected_only": True})
    assert few.sha == everyone.sha
    assert few.last("bytes/up") / everyone.last("bytes/up") == few.last("honest/accepted") / 12


def test_clipping_is_counted():
    values = {"attack": "gaussian", "clients": {"count": 6, "malicious": 0.2}}
    assert simulate(**values, encryption={"name": "she", "range": 4}).last("clipped_values") > 0


def reachable(root):
    seen, pending = {}, [root]
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(
            item, type | types.ModuleType | types.FunctionType
        ):
            seen[id(item)] = item
            pending += gc.get_referents(item)
    return list(seen.values())


def test_the_server_holds_and_receives_no_key_and_no_plaintext(monkeypatch):
    simulation, received = simulation_of(setup_of(encryption="she", defense="ppbrfl")), []
    federation, state = simulation.federation, replace(simulation.state, round=1)

    def recording(cipher, public, pieces, watch):
        received.extend([cipher, public, pieces := list(pieces)])
        return add_ciphertexts(cipher, public, pieces, watch)

    monkeypatch.setattr(encrypted_updates, "add_ciphertexts", recording)
    state, sent = federation.train(state, range(6))
    updates = federation.receive(sent)
    aggregator = federation.server.aggregator
    _, decision = aggregator.decide(replace(state, model=None), updates, stream(0, "defense"))
    assert not decision.skipped
    assert (decision.context.model, decision.context.holdout) == (None, None)
    known = reachable([aggregator.selector, updates.reports, received])
    arrays = [item for item in known if isinstance(item, np.ndarray | torch.Tensor)]
    assert {array.dtype for array in arrays} == {np.dtype(np.uint8)}
    assert not any(isinstance(item, SecretKey) for item in reachable([known, federation.server]))
    assert any(isinstance(item, SecretKey) for item in reachable(federation))
    for read in (updates.matrix, updates.buffers, updates.lengths, updates.rows().norms):
        with pytest.raises(PermissionError):
            read()


def test_the_servers_memory_does_not_grow_with_the_ciphertexts():
    def peak(count):
        pieces = ((0, [np.full((2000, 512), 7, np.uint8)]) for _ in range(count))
        tracemalloc.start()
        add_ciphertexts(She(), None, pieces, Stopwatch())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(100) < 1.5 * peak(3)
