"""Personal models, buffered rounds, gossip and compression, sent to a real `flray serve`."""

import json

import pytest

from tests.local import SMALL, simulate
from tests.service.test_serve import User

ATTACKED = {"clients": {"count": 6, "attackers": 1}, "attack": "sign_flip", "defense": "median"}
FEDERATIONS = {
    "ditto": {"algorithm": "ditto"},
    "fedper": {"algorithm": "fedper"},
    "buffered": {
        "protocol": {"name": "buffered", "size": 3, "concurrency": 6},
        "clients": ATTACKED["clients"] | {"speed": {"name": "lognormal", "sigma": 1}},
    },
    "gossip": {"protocol": {"name": "gossip", "graph": {"name": "ring", "reach": 2}}},
    "topk": {
        "compression": {"name": "topk", "share": 0.1},
        "selection": "reputation",
        "clients": ATTACKED["clients"] | {"per_round": 4},
    },
}


@pytest.mark.slow
def test_a_submitted_grid_gives_the_bits_of_local_cells(tmp_path):
    user, cases = User(tmp_path), [{"as": name, **each} for name, each in FEDERATIONS.items()]
    job = {"resources": {"actors": 2}, "tracking": {"save_model": False}, "grid": {"case": cases}}
    user.config.write_text(json.dumps(SMALL | ATTACKED | job))
    with user.serve():
        user.run("flray", "submit", "job.json")
    found = {run.data.tags["flray.model_sha256"] for run in user.runs("job")}
    assert found == {simulate(**ATTACKED | each).sha for each in FEDERATIONS.values()}
    assert len(found) == len(FEDERATIONS)
