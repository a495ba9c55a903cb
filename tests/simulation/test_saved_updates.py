import numpy as np
import pytest
import safetensors.numpy

import flray
from flray.simulation.record import UPDATES
from flray.transports.shard_worker import ShardWorker
from flray.workers import InProcess
from tests.local import simulate

CLIENTS = {"count": 7, "attackers": [1, 4], "per_round": 6, "dropout": 0.1}


@pytest.mark.parametrize(
    ("defense", "attack", "is_sharded"),
    [("fedavg", "none", False), ("fedavg", "ipm", False), ("median", "ipm", True)],
    ids=["summed", "plain", "sharded"],
)
def test_saved_updates_give_the_rounds_step_and_change_nothing(defense, attack, is_sharded):
    values = {"rounds": 2, "clients": CLIENTS, "defense": defense, "attack": attack}
    values["partition"] = "dirichlet"
    shards = InProcess(ShardWorker()) if is_sharded else None
    run = simulate(shards=shards, **values, tracking={"save_updates": [2]})
    assert run.sha == simulate(**values).sha
    assert UPDATES not in run.records[0]

    saved = safetensors.numpy.load(run.records[1][UPDATES])
    senders = [row["client"] for row in run.records[1]["clients"] if row["status"] != "dropped"]
    assert saved["clients"].tolist() == senders
    assert saved["malicious"].tolist() == [attack != "none" and c in (1, 4) for c in senders]
    step = flray.aggregate(defense, saved["updates"], saved["samples"])
    np.testing.assert_allclose(saved["model"] + step, run.model, atol=1e-7)
