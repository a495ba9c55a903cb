"""`dsgd`'s one pass for many clients, against each client on its own."""

import numpy as np
import pytest

from flray.clients.step import ClientStep
from tests.local import SMALL, pretending, simulate

DSGD = {"algorithm": "dsgd", "training": {"lr": 0.3, "batch_size": 30, "weight_decay": 0.01}}
CASES = [
    {"partition": {"name": "dirichlet", "alpha": 0.1}, "clients": {"count": 14, "per_round": 9}},
    {"data": SMALL["data"] | {"normalize": True}, "model": {"name": "mlp", "hidden": [9, 7]}},
    {"attack": "label_flip", "defense": "median", "clients": {"count": 7, "attackers": 2}},
    {"algorithm": {"name": "dsgd", "beta": 0}, "model": {"name": "mlp", "hidden": []}},
]


@pytest.mark.parametrize("values", CASES, ids=str)
def test_one_pass_gives_each_client_its_own_bits_and_autograds_gradient(values, monkeypatch):
    alone, step = [], ClientStep.__call__
    monkeypatch.setattr(ClientStep, "__call__", lambda *given: alone.append(1) or step(*given))
    together = simulate(**DSGD | values)
    assert len(alone) == sum(together.series("attackers/present"))
    assert simulate(workers=pretending(4), **DSGD | values).sha == together.sha
    monkeypatch.setattr("flray.clients.group.can_train_together", lambda *_: False)
    assert simulate(**DSGD | values).sha == together.sha
    monkeypatch.setattr("flray.models.dense.DenseStack.of", lambda *_: None)
    general = simulate(**DSGD | values)
    np.testing.assert_allclose(together.model, general.model, atol=1e-6)
    assert together.series("honest/loss") == pytest.approx(general.series("honest/loss"), rel=1e-5)
