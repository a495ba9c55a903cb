"""What a cell's config and data determine, the same in every process."""

from dataclasses import dataclass

import torch

from flray.config.schema import Config
from flray.data.base import holdout_size
from flray.data.dataset import Dataset
from flray.data.shards import Shards, split
from flray.models.network import CPU, Network, build_network
from flray.randomness import stream
from flray.training.trainer import Trainer


def shards_of(config: Config, dataset: Dataset) -> Shards:
    return split(
        dataset.y_train,
        config.partition,
        clients=config.clients.count,
        holdout=holdout_size(config.data, dataset),
        validation=dataset.validation,
        seed=config.seed,
    )


@dataclass(frozen=True)
class Setup:
    config: Config
    dataset: Dataset
    shards: Shards

    def network(self, device: torch.device = CPU) -> Network:
        """A network that holds the cell's first weights."""
        rng = stream(self.config.seed, "weights")
        return build_network(self.config.model, self.dataset, rng, device)

    def trainer(self, device: torch.device = CPU) -> Trainer:
        return Trainer(self.network(device), self.config.training, self.config.model.static)
