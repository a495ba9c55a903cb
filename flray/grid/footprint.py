"""How much memory a cell needs, from its model, its data, its round and its components."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from flray.arithmetic.stripes import stripes_of
from flray.cell.cohort import attackers_of
from flray.cell.first_network import first_network
from flray.clients.step import Assignment, ClientStep
from flray.component import Component, Need, Sizes
from flray.config.privacy import most_in_a_round
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.grid.demand import GB, Demand, MemoryUse
from flray.grid.fitting import ModelProfile
from flray.grid.work import work_of
from flray.models.network import CPU
from flray.randomness import stream
from flray.state.memory import bytes_in
from flray.training.trainer import Trainer
from flray.transports.two_server import BYTES_FOR_A_BYTE

PROCESS_MEMORY = 0.45 * GB
CUDA_MEMORY = 1.0 * GB
# Weights, gradients, momentum, the global model, and the float64 copies for reports and sums.
MODEL_COPIES = 12
# State itself, the last checkpoint, and two copies while the next is written.
STATE_COPIES = 4


class Footprint(NamedTuple):
    fit: ModelProfile
    client_state: int
    """What the algorithm keeps for one client, in bytes."""


def measure_client_state(config: Config, dataset: Dataset) -> int:
    """Measures in bytes what the algorithm keeps for a client, by training one for a step."""
    if not config.algorithm.has_client_half:
        return 0
    config = deepcopy(config.model_copy(update={"init": None}))
    network = first_network(config, dataset)
    training = config.training.model_copy(update={"steps": 1, "epochs": None})
    step = ClientStep(config, Trainer(network, training, config.task))
    assignment = Assignment(1, 0, dataset.train(CPU), np.arange(2), stream(0, "training"))
    with torch.random.fork_rng(devices=[]):
        result = step(network.vector.clone(), config.algorithm.state, {}, assignment)
    return bytes_in(result.memory)


def demand_of(cells: Sequence[tuple[Config, Footprint]]) -> Demand:
    working = max((_working_memory(config, size.fit) for config, size in cells), default=0)
    crafting = max((_crafting_memory(config, size.fit) for config, size in cells), default=0)
    sets = (size.fit.dataset for _, size in cells)
    data = max((each.x_train.nbytes + each.x_test.nbytes for each in sets), default=0)
    demand = Demand(
        cells=len(cells),
        clients=max((config.clients.count for config, _ in cells), default=1),
        per_round=max((config.clients.sampled for config, _ in cells), default=1),
        encrypted=any(config.is_encrypted for config, _ in cells),
        two_servers=any("servers" in config.transport().pools for config, _ in cells),
        actor_memory=PROCESS_MEMORY + working,
        gpu_memory=CUDA_MEMORY + 2 * working + data + crafting,
        work=work_of([(config, size.fit, size.client_state) for config, size in cells]),
        **_of_the_server(cells, with_shards=False),
    )
    matrices = [(c.clients.sampled * s.fit.model_bytes, s.fit) for c, s in cells if c.can_shard]
    if not matrices:
        return demand
    matrix, fit = max(matrices, key=lambda each: each[0])
    stripes = len(stripes_of(fit.model_bytes // 4))
    sharded = replace(demand, **_of_the_server(cells, with_shards=True))
    return replace(demand, sharded=replace(sharded, matrix_memory=matrix, stripes=stripes))


def _of_the_server(cells: Sequence[tuple[Config, Footprint]], with_shards: bool) -> dict[str, Any]:
    rounds = [(_round_memory(c, s.fit, with_shards and c.can_shard), c) for c, s in cells]
    memory, config = max(rounds, key=lambda each: each[0], default=(0, None))
    uses = (_memory_uses(c, s, with_shards and c.can_shard) for c, s in cells)
    return {
        "round_memory": memory,
        "unshardable": _why_not_sharded(config) if config else "",
        "components": max(uses, key=lambda each: sum(use.memory for use in each), default=()),
    }


def _why_not_sharded(config: Config) -> str:
    part: Component | None = config.rule and config.rule.part_needing_tensor
    if config.rule and not part and config.attack.needs_honest:
        part = config.attack
    return f" {part.title} reads the whole matrix, so shards cannot hold it." if part else ""


def _attackers(config: Config) -> int:
    """The most attackers that a round can have."""
    clients = config.clients
    most = (
        most_in_a_round(config)
        if clients.malicious_per_round is None
        else clients.malicious_per_round
    )
    return min(clients.attacker_count, most) * config.is_attacked


def _most_held(config: Config) -> int:
    """The most updates that one server, or one node, decides on."""
    return max(map(len, config.topology.neighbors)) + 1 if config.gossip else config.clients.sampled


def _crafted_rows(config: Config) -> int:
    """Under gossip an attacker sends each neighbour a vector of its own."""
    if not (config.gossip and config.is_attacked):
        return _attackers(config)
    neighbors = config.topology.neighbors
    return sum(len(neighbors[each]) for each in attackers_of(config.clients, config.seed))


def _crafting_memory(config: Config, fit: ModelProfile) -> int:
    """What the attack needs on its device: the updates, and perhaps a copy of the defence."""
    if not (attackers := _attackers(config)):
        return 0
    sizes = Sizes(held := _most_held(config), fit.model_bytes, held)
    parts = (config.attack, config.defense, *config.steps) if config.attack.needs_honest else ()
    read = sum(part.memory_needed(sizes).working for part in parts) + sizes.matrix * bool(parts)
    return 3 * attackers * fit.model_bytes + read


def _working_memory(config: Config, fit: ModelProfile) -> int:
    # Training keeps every layer's output and its gradient; evaluation only a few at a time.
    data, batch = fit.dataset.shape, min(config.training.batch_size, 4096)
    scored = config.task.rows_at_once(data)
    samples = max(2 * batch, scored // 2)
    base = fit.dataset.pretrained
    if base:  # of its many layers an evaluation holds one, and `fit` has counted nested ones twice
        samples = max(batch, scored // 10)
    moments = 0 if config.training.optimizer == "sgd" else 2
    weights = (MODEL_COPIES + moments) * fit.model_bytes + (base.weights.nbytes if base else 0)
    return weights + samples * fit.activation_bytes + config.task.loss_memory(data, batch)


def _round_memory(config: Config, fit: ModelProfile, is_sharded: bool) -> int:
    """The updates' memory: once in Ray's store, and again as a matrix for a rule or attack."""
    sampled, attackers = most_in_a_round(config), _attackers(config)
    is_summed = config.sums_on_workers(sampled, bool(attackers))
    if is_summed or (is_sharded and not config.attack.needs_honest):
        return 3 * attackers * fit.model_bytes
    copies = 1 + bool(config.rule and not is_sharded) + config.attack.needs_honest
    if "servers" in config.transport().pools:  # the shares take the matrix's place
        copies += BYTES_FOR_A_BYTE - bool(config.rule)
    return (copies * sampled + 2 * _crafted_rows(config)) * fit.model_bytes


def _memory_uses(config: Config, size: Footprint, is_sharded: bool) -> tuple[MemoryUse, ...]:
    """The memory that each component says it needs. Only clients that took part have state."""
    seen = min(config.clients.count, config.rounds * config.clients.sampled)
    sizes = Sizes(config.clients.sampled, size.fit.model_bytes, seen)
    of_protocol, servers, met = config.protocol.memory_needed(sizes), 1, sizes
    if config.gossip:  # every node has a defence of its own, for its own neighbours
        sizes, servers = sizes._replace(updates=_most_held(config)), config.clients.count
        met = sizes._replace(clients=-(-sum(map(len, config.topology.neighbors)) // servers) + 1)
    # Shards do the defence's work on the updates, so the server needs no room for that.
    defense_sizes = sizes._replace(vector=0) if is_sharded else sizes
    needs: list[tuple[str, Component, Need]] = [
        ("protocol", config.protocol, of_protocol),
        ("attack", config.attack, config.attack.memory_needed(sizes)),
        ("algorithm", config.algorithm, config.algorithm.memory_needed(sizes)),
        ("selection", config.selection, config.selection.memory_needed(sizes)),
        ("compression", config.compression, config.compression.memory_needed(sizes)),
        ("compression", config.compression, Need(kept=seen * sizes.vector * config.keeps_errors)),
    ]
    for part in (config.defense, *config.steps):
        working = part.memory_needed(defense_sizes).working
        needs.append(("defense", part, Need(working, servers * part.memory_needed(met).kept)))
    needs += [
        ("server.optimizer", config.server.optimizer, config.server.optimizer.memory_needed(sizes)),
        ("algorithm", config.algorithm, Need(kept=seen * size.client_state)),
    ]
    return tuple(
        MemoryUse(key, part.title, need.kept, need.working + STATE_COPIES * need.kept)
        for key, part, need in needs
        if any(need)
    )
