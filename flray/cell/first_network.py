"""Builds the network that a cell starts with."""

import numpy as np
import torch

from flray.algorithms.personal import with_kept_layers
from flray.config.schema import Config
from flray.data.dataset import Dataset, as_tensor
from flray.models.network import CPU, Network, build_network
from flray.randomness import stream


def first_network(config: Config, dataset: Dataset, device: torch.device = CPU) -> Network:
    """Its weights are those of the seed or of `init`, also in layers that stay with the clients."""
    rng = stream(config.seed, "weights")
    network = build_network(config.model, config.task, dataset, rng, device)
    if config.init:
        network.load(as_tensor(np.frombuffer(config.init.weights, np.float32)))
    return with_kept_layers(network, config.algorithm, config.task, dataset)
