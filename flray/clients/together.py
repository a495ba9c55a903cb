"""The fast path for honest clients that take a few steps on a dense stack.

Preparing such a client takes longer than training it, so here many go through each stage together,
and the cells of a seed share the drawing of their batches. Each gets the bits of `ClientStep`.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from flray.clients.honest import HonestClients
from flray.clients.step import ClientResult
from flray.randomness import stream
from flray.state.base import State
from flray.training.trainer import epoch_orders

MOST_ROWS = 256  # in all of a client's batches
PASS_BYTES = 2 << 20  # of updates, so that they are still in the cache when they are sent


def can_train_together(honest: HonestClients, clients: list[int]) -> list[int]:
    """Those of these honest clients that can."""
    config, sizes = honest.setup.config, honest.setup.split.sizes
    algorithm, settings = config.algorithm, config.training
    is_plain = settings.optimizer == "sgd" and not algorithm.has_client_half
    if not (is_plain or algorithm.needs_one_gradient):
        return []
    if not honest.client_step.trainer.dense_for(honest.data, np.arange(0)):
        return []
    pairs = zip(clients, sizes[clients].tolist(), strict=True)
    return [
        c for c, n in pairs if 0 < settings.step_count(n) * min(settings.batch_size, n) <= MOST_ROWS
    ]


def train_together(
    honest: HonestClients, model: Tensor, state: State, clients: list[int]
) -> Iterator[tuple[int, ClientResult]]:
    config, at_once = honest.setup.config, max(PASS_BYTES // model.nbytes, 1)
    train = _by_gradient if config.algorithm.needs_one_gradient else _by_descent
    for some in (clients[start : start + at_once] for start in range(0, len(clients), at_once)):
        orders = {client: _orders(honest, client, state.round) for client in some}
        yield from zip(some, train(honest, model, state, orders), strict=True)


def _by_descent(
    honest: HonestClients, model: Tensor, state: State, orders: dict[int, list[np.ndarray]]
) -> list[ClientResult]:
    config, dense = honest.setup.config, honest.client_step.trainer.dense
    assert dense
    lr, velocity, results = config.client_lr(state.round), torch.empty_like(model), []
    for client, epochs in orders.items():
        dense.weights.copy_(model)
        velocity.zero_()
        total = sum([dense.descend(honest.data, order, velocity, lr) for order in epochs])
        steps = config.training.step_count(int(honest.setup.split.sizes[client]))
        results.append(
            ClientResult(dense.weights - model, {}, float(np.float32(total / steps)), {})
        )
    return results


def _by_gradient(
    honest: HonestClients, model: Tensor, state: State, orders: dict[int, list[np.ndarray]]
) -> list[ClientResult]:
    config, dense = honest.setup.config, honest.client_step.trainer.dense
    assert dense
    dense.weights.copy_(model)
    lr, decay, results = config.client_lr(state.round), config.training.weight_decay, []
    for client, (batch,) in orders.items():
        loss, gradient = dense.gradient(honest.data, batch)
        gradient = gradient.add_(model, alpha=decay) if decay else gradient
        update, own = config.algorithm.from_gradient(gradient, state.clients.get(client, {}), lr)
        results.append(ClientResult(update, own, loss, {}))
    return results


def _orders(honest: HonestClients, client: int, round: int) -> list[np.ndarray]:
    config, rows = honest.setup.config, honest.setup.split.of(client)
    steps, size = config.training.step_count(len(rows)), config.training.batch_size
    return [rows[places] for places in _places(config.seed, round, client, len(rows), steps, size)]


@lru_cache(1 << 14)
def _places(
    seed: int, round: int, client: int, rows: int, steps: int, size: int
) -> list[np.ndarray]:
    """Where among a client's rows each epoch's lie, as the trainer would draw them."""
    rng = stream(seed, "training", round, client)
    rng.integers(2**63)  # the trainer seeds torch with this
    return [order.astype(np.int32) for order in epoch_orders(np.arange(rows), rng, steps, size)]
