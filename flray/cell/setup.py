"""What a cell's config and data determine, the same in every process."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from flray.cell.cohort import attackers_of
from flray.cell.first_network import first_network
from flray.config.schema import Config
from flray.data.base import holdout_asked
from flray.data.client_split import ClientSplit, lend, split_among_clients
from flray.data.dataset import Dataset
from flray.data.partitions import natural_clients
from flray.models.network import CPU, Network
from flray.randomness import stream
from flray.state.base import State
from flray.tasks.base import Analysis
from flray.training.trainer import Trainer


def first_state(config: Config, model: np.ndarray) -> State:
    """The state before round 1. A plugin may have filled its `state` while it was built."""
    return State(
        round=0,
        model=model,
        protocol=deepcopy(config.protocol.state),
        selection=deepcopy(config.selection.state),
        algorithm=deepcopy(config.algorithm.state),
        optimizer=deepcopy(config.server.optimizer.state),
        attack=deepcopy(config.attack.state),
        defense=deepcopy(config.defense.state),
        steps=[deepcopy(step.state) for step in config.steps],
    )


def split_of(config: Config, dataset: Dataset) -> ClientSplit:
    clients = config.clients
    borrows = clients.attacker_data == "borrowed" and clients.attacker_count
    split = split_among_clients(
        dataset,
        config.partition,
        clients=clients.count - (clients.attacker_count if borrows else 0),
        holdout=holdout_asked(config.data, dataset),
        seed=config.seed,
        server_share=config.data.server_share,
    )
    if borrows:
        return lend(split, attackers_of(clients, config.seed), stream(config.seed, "borrowing"))
    return split


@dataclass(frozen=True)
class Setup:
    config: Config
    dataset: Dataset
    split: ClientSplit

    def __post_init__(self) -> None:
        if (task := self.config.task.for_data(self.dataset)) is not self.config.task:
            object.__setattr__(self, "config", self.config.model_copy(update={"task": task}))

    @classmethod
    def of(cls, config: Config, dataset: Dataset) -> Self:
        return cls(config, dataset, split_of(config, dataset))

    @cached_property
    def counted(self) -> np.ndarray:
        """The samples that each client reports, and so its weight."""
        sizes = self.split.sizes
        return np.ones_like(sizes) if self.config.clients.weights == "equal" else sizes

    @cached_property
    def analysis(self) -> Analysis:
        config, dataset = self.config, self.dataset
        natural = natural_clients(config.partition, dataset)
        attackers = attackers_of(config.clients, config.seed)
        return config.task.analysis(dataset, self.split, natural, attackers)

    def holdout_scored(self, was_read: bool) -> int:
        """The holdout is scored on its first so many rows: once a rule has read it, the unseen."""
        is_divided = was_read and self.config.data.server_share < 1
        return self.split.unseen if is_divided else len(self.split.holdout)

    def network(self, device: torch.device = CPU) -> Network:
        """A network that holds the cell's first weights."""
        return first_network(self.config, self.dataset, device)

    def trainer(self, device: torch.device = CPU) -> Trainer:
        config = self.config
        return Trainer(self.network(device), config.training, config.task, config.model.static)
