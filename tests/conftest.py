import os

import pytest
import torch
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for outside in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(outside, None)

# As in a worker, so that a cell run in this process gives the hash that a cluster gives.
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_home(tmp_path_factory):
    os.environ["FLRAY_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def checkpoint_every_round(monkeypatch):
    monkeypatch.setattr("flray.simulation.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("flray.simulation.loop.CHECKPOINT_SHARE", 1e9)
