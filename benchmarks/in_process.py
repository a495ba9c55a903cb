"""A cell whose clients and encryption run in the caller's process."""

import torch

from flray.cell.setup import Setup
from flray.config.schema import Config
from flray.crypto.worker import CryptoWorker
from flray.data.dataset import Dataset
from flray.models.network import CPU
from flray.simulation.loop import Simulation
from flray.simulation.worker import ClientWorker
from flray.workers import InProcess


def in_process(
    config: Config, dataset: Dataset, device: torch.device = CPU
) -> tuple[Setup, Simulation]:
    setup, worker = Setup.of(config, dataset), ClientWorker(device)
    worker.load(config, dataset, setup.split)
    return setup, Simulation(setup, InProcess(worker), InProcess(CryptoWorker()))
