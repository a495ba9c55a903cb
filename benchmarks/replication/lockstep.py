"""One cell in flray and in its authors' code, from one model and on the same batches."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from flray.cell.cohort import attackers_of
from flray.cell.setup import Setup
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.models.network import CPU, Network, seed_torch
from flray.models.scaling import Normalize
from flray.randomness import stream
from flray.simulation.local import local_simulation

JOBS = Path(__file__).parents[2] / "jobs/published"


class Authors(ABC):
    """Their side keeps its own weights, so a difference stays and grows."""

    def __init__(self, setup: Setup, first: Tensor) -> None:
        self.setup, self.seed, self.samples = setup, setup.config.seed, setup.dataset.train(CPU)
        self.clients = range(setup.config.clients.count)
        attackers = attackers_of(setup.config.clients, self.seed)
        self.honest = [client for client in self.clients if client not in attackers]
        # Authors round the moments to four digits, which alone parts the codes by a thousandth.
        self.normalize = Normalize(*setup.dataset.channel_moments)

    @abstractmethod
    def play(self, round: int) -> Tensor:
        """The weights after the round."""

    def batch(self, round: int, client: int) -> tuple[Tensor, Tensor]:
        """Also seeds torch as flray does, for the same dropout."""
        rng = stream(self.seed, "training", round, client)
        seed_torch(rng, CPU)
        rows = rng.permutation(self.setup.split.of(client))
        x, y = self.samples.take(torch.from_numpy(rows[: self.setup.config.training.batch_size]))
        return self.normalize(x), y


Side = TypeVar("Side", bound=Authors)


def compare(job: str, overrides: list[str], authors: type[Side]) -> Side:
    config = load_job(JOBS / job, overrides).variants[0].config
    with as_in_a_worker():
        ours = local_simulation(setup := Setup.of(config, config.data.dataset()))
        network = setup.network(CPU)
        first = _in_torch_order(network, ours.state.model)
        theirs = authors(setup, first.clone())
        for round, _ in enumerate(ours.run(), 1):
            weights, own = theirs.play(round), _in_torch_order(network, ours.state.model)
            gap = (weights - own).norm() / (weights - first).norm()
            print(f"round {round}: apart by {gap:.1e} of the way from the first model")
    return theirs


def _in_torch_order(network: Network, model: np.ndarray) -> Tensor:
    """flray's vector may hold a convolution's filters with their channels last."""
    return torch.cat([tensor.flatten() for tensor in network.split(torch.tensor(model))])
