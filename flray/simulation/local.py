"""Sets a cell up in this process, without Ray: for debugging, benchmarks and tests."""

from collections.abc import Callable

import torch

from flray.cell.setup import Setup
from flray.crypto.worker import CryptoWorker
from flray.models.network import CPU
from flray.simulation.loop import Simulation
from flray.simulation.worker import ClientWorker
from flray.transports.shared_matrix import ServersInProcess
from flray.workers import InProcess, Pools, Workers


def local_simulation(
    setup: Setup,
    device: torch.device = CPU,
    pool: Callable[[object], Workers] = InProcess,
    shards: Workers | None = None,
) -> Simulation:
    """`pool` makes a pool of one worker."""
    worker = ClientWorker(device)
    worker.load(setup.config, setup.dataset, setup.split)
    return Simulation(setup, Pools(pool(worker), pool(CryptoWorker()), ServersInProcess(), shards))
