"""How much memory a cell needs, from its model, its data, its round and its components."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch

from flray.clients.local_training import LocalTraining, Task
from flray.component import Component, Need, Sizes
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.grid.fitting import Fit
from flray.grid.plan import GB, Demand, Share
from flray.grid.work import work_of
from flray.models.network import CPU, build_network
from flray.randomness import stream
from flray.simulation import evaluation
from flray.simulation.state import bytes_in, copy_to
from flray.training.trainer import Trainer
from flray.updates.summed import SummedUpdates

PROCESS_MEMORY = 0.45 * GB
CUDA_MEMORY = 1.0 * GB
# Weights, gradients, momentum, the global model, and the float64 copies for reports and sums.
MODEL_COPIES = 12
# State itself, the last checkpoint, and two copies while the next is written.
STATE_COPIES = 4


class Footprint(NamedTuple):
    fit: Fit
    client_state: int
    """What the algorithm keeps for one client, in bytes."""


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
    working = max((_working_memory(config, size.fit) for config, size in cells), default=0)
    sets = (size.fit.dataset for _, size in cells)
    data = max((each.x_train.nbytes + each.x_test.nbytes for each in sets), default=0)
    shares = (_shares(*cell) for cell in cells)
    return Demand(
        cells=len(cells),
        clients=max((config.clients.count for config, _ in cells), default=1),
        per_round=max((config.clients.sampled for config, _ in cells), default=1),
        encrypted=any(config.cipher for config, _ in cells),
        actor_memory=PROCESS_MEMORY + working,
        gpu_memory=CUDA_MEMORY + 2 * working + data,
        round_memory=max((_round_memory(config, size.fit) for config, size in cells), default=0),
        shares=max(shares, key=lambda each: sum(share.memory for share in each), default=()),
        work=work_of([(config, size.fit, size.client_state) for config, size in cells]),
    )


def _working_memory(config: Config, fit: Fit) -> int:
    # Training keeps every layer's output and its gradient; evaluation only a few at a time.
    samples = max(2 * min(config.training.batch_size, 4096), evaluation.BATCH // 2)
    moments = 0 if config.training.optimizer == "sgd" else 2
    return (MODEL_COPIES + moments) * fit.model_bytes + samples * fit.activation_bytes


def _round_memory(config: Config, fit: Fit) -> int:
    """Once in the object store, and once more as a matrix for a rule or for the attackers."""
    sampled = config.clients.sampled
    attackers = min(config.clients.attacker_count, sampled) if config.is_attacked else 0
    if config.updates_kind(sampled, bool(attackers)) is SummedUpdates:
        return 3 * attackers * fit.model_bytes
    copies = 1 + bool(config.rule) + config.attack.needs_honest
    return (copies * sampled + 2 * attackers) * fit.model_bytes


def _shares(config: Config, size: Footprint) -> tuple[Share, ...]:
    """What each component says it needs. Only a client that has taken part has any state."""
    seen = min(config.clients.count, config.rounds * config.clients.sampled)
    sizes = Sizes(config.clients.sampled, size.fit.model_bytes, seen)
    parts: list[tuple[str, Component]] = [
        ("attack", config.attack),
        ("algorithm", config.algorithm),
    ]
    parts += [("defense", part) for part in (config.defense, *config.steps)]
    parts += [("server.optimizer", config.server.optimizer)]
    needs = [(key, part, part.memory_needed(sizes)) for key, part in parts]
    needs += [("algorithm", config.algorithm, Need(kept=seen * size.client_state))]
    return tuple(
        Share(key, part.title, need.kept, need.working + STATE_COPIES * need.kept)
        for key, part, need in needs
        if any(need)
    )
