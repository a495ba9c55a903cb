"""How much memory a cell needs, from its model, its data and its round."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flray.clients.local_training import LocalTraining, Task
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.errors import InputError
from flray.grid.plan import GB, Demand
from flray.models.base import Model
from flray.models.network import CPU, build_network
from flray.randomness import stream
from flray.simulation import evaluation
from flray.simulation.state import bytes_in, copy_to
from flray.training.trainer import Trainer
from flray.updates.summed import SummedUpdates

MAX_PARAMETERS = 500_000_000
PROCESS_MEMORY = 0.45 * GB
CUDA_MEMORY = 1.0 * GB
# Weights, gradients, momentum, the global model, and the float64 copies for reports and sums.
MODEL_COPIES = 12
# The clients' state, the last checkpoint, and the copies made while the next is written.
STATE_COPIES = 5


class Footprint(NamedTuple):
    model: int
    activations: int
    """Of one sample."""
    data: int
    client_state: int = 0
    """What the algorithm keeps for one client."""


def measure(model: Model, dataset: Dataset) -> Footprint:
    """In bytes. It also proves that the model reads this data and scores its classes."""
    if model.static:
        with torch.device("meta"):
            count = sum(p.numel() for p in model.build(dataset.shape).parameters())
        if count > MAX_PARAMETERS:
            raise InputError(f"has {count:,} parameters, over the limit of {MAX_PARAMETERS:,}.")
    network, outputs = build_network(model, dataset, stream(0, "weights")), []

    def count_output(layer: nn.Module, inputs: Any, output: Any) -> None:
        outputs.append(output.nbytes if isinstance(output, Tensor) else 0)

    for layer in network.module.modules():
        layer.register_forward_hook(count_output)
    with torch.no_grad():
        logits = network.module.eval()(dataset.train(CPU).take(slice(2)).x)
    if (shape := tuple(getattr(logits, "shape", ()))) != (2, dataset.shape.classes):
        raise InputError(f"must map 2 samples to (2, {dataset.shape.classes}) logits, not {shape}.")
    data = dataset.x_train.nbytes + dataset.x_test.nbytes
    return Footprint(network.vector.nbytes, sum(outputs) // 2, data)


def measure_client_state(config: Config, dataset: Dataset) -> int:
    """In bytes, after one step of one client, so that no algorithm can forget to state it."""
    if not config.algorithm.overrides("train"):
        return 0
    config, network = deepcopy(config), build_network(config.model, dataset, stream(0, "weights"))
    training = config.training.model_copy(update={"steps": 1, "epochs": None})
    shared = copy_to(config.algorithm.state, CPU)
    task = Task(1, 0, dataset.train(CPU), np.arange(2), stream(0, "training"), shared, own={})
    with torch.random.fork_rng(devices=[]):
        LocalTraining(config, Trainer(network, training)).update(network.vector.clone(), task)
    return bytes_in(task.own)


def demand_of(cells: Sequence[tuple[Config, Footprint]]) -> Demand:
    working = max((_working_memory(*cell) for cell in cells), default=0)
    return Demand(
        cells=len(cells),
        clients=max((config.clients.count for config, _ in cells), default=1),
        per_round=max((config.clients.sampled for config, _ in cells), default=1),
        encrypted=any(config.cipher for config, _ in cells),
        actor_memory=PROCESS_MEMORY + working,
        gpu_memory=CUDA_MEMORY + 2 * working + max((size.data for _, size in cells), default=0),
        round_memory=max((_round_memory(*cell) for cell in cells), default=0),
        state_memory=max((_state_memory(*cell) for cell in cells), default=0),
    )


def _working_memory(config: Config, size: Footprint) -> int:
    # Training keeps every layer's output and its gradient; evaluation only a few at a time.
    samples = max(2 * min(config.training.batch_size, 4096), evaluation.BATCH // 2)
    moments = 0 if config.training.optimizer == "sgd" else 2
    return (MODEL_COPIES + moments) * size.model + samples * size.activations


def _state_memory(config: Config, size: Footprint) -> int:
    """Only a client that has taken part has any."""
    seen = min(config.clients.count, config.rounds * config.clients.sampled)
    return STATE_COPIES * seen * size.client_state


def _round_memory(config: Config, size: Footprint) -> int:
    """Once in the object store, and once more as a matrix for a rule or for the attackers."""
    sampled = config.clients.sampled
    attackers = min(config.clients.attackers, sampled) if config.is_attacked else 0
    if config.updates_kind(sampled, bool(attackers)) is SummedUpdates:
        return 3 * attackers * size.model
    copies = 1 + bool(config.rule) + config.attack.needs_honest
    return (copies * sampled + 2 * attackers) * size.model
