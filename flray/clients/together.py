"""The fast path for honest clients on a dense stack.

Preparing such a client takes about as long as training it, so here many go through each stage
together, in threads where the cell has spare cores, and the cells of a seed share the drawing of
their batches. Each client gets the bits of `ClientStep`.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import in_threads
from flray.clients.honest import HonestClients
from flray.clients.step import ClientResult
from flray.randomness import stream
from flray.state.base import State
from flray.training.trainer import epoch_orders

MOST_ROWS = 1 << 16  # in all of a client's batches
MOST_ROWS_KEPT = 256
PASS_BYTES = 2 << 20  # of updates, so that they are still in the cache when they are sent
# In rows times parameters. A core does about 1.5e10 of them in a second.
LONGEST_PASS = 1e10  # a run cannot be stopped within one
WORTH_THREADS = 3e7


def can_train_together(honest: HonestClients, clients: list[int]) -> list[int]:
    """Those of these honest clients that can."""
    config, parameters = honest.setup.config, len(honest.client_step.network.parameters)
    algorithm, settings = config.algorithm, config.training
    is_plain = settings.optimizer == "sgd" and not algorithm.has_client_half
    if not (is_plain or algorithm.needs_one_gradient):
        return []
    if not honest.client_step.trainer.dense_for(honest.data, np.arange(0)):
        return []
    most = min(MOST_ROWS, LONGEST_PASS / parameters)
    return [client for client in clients if 0 < _rows_trained(honest, client) <= most]


def train_together(
    honest: HonestClients, model: Tensor, state: State, clients: list[int], threads: int
) -> Iterator[tuple[int, ClientResult]]:
    if not clients:
        return
    train = _by_gradient if honest.setup.config.algorithm.needs_one_gradient else _by_descent
    work = [_rows_trained(honest, client) * len(model) for client in clients]
    at_once = min(PASS_BYTES / model.nbytes, LONGEST_PASS / max(work))
    if (threads := threads if sum(work) >= WORTH_THREADS else 1) > 1:
        at_once = min(at_once, len(clients) / (4 * threads))  # so that they end at about one time

    def one_pass(some: list[int]) -> list[tuple[int, ClientResult]]:
        orders = {client: _orders(honest, client, state.round) for client in some}
        return list(zip(some, train(honest, model, state, orders), strict=True))

    size = max(int(at_once), 1)
    passes = [clients[start : start + size] for start in range(0, len(clients), size)]
    honest.client_step.network.load(model)
    for results in in_threads(one_pass, passes, threads):
        yield from results


def _rows_trained(honest: HonestClients, client: int) -> int:
    settings, held = honest.setup.config.training, int(honest.setup.split.sizes[client])
    return settings.step_count(held) * min(settings.batch_size, held)


def _by_descent(
    honest: HonestClients, model: Tensor, state: State, orders: dict[int, list[np.ndarray]]
) -> list[ClientResult]:
    config, dense = honest.setup.config, honest.client_step.trainer.dense
    assert dense
    lr, velocity, results = config.client_lr(state.round), torch.empty_like(model), []
    for client, epochs in orders.items():
        own = dense.copy()
        velocity.zero_()
        total = sum([own.descend(honest.data, order, velocity, lr) for order in epochs])
        loss = total / config.training.step_count(int(honest.setup.split.sizes[client]))
        results.append(ClientResult(own.weights.sub_(model), {}, float(np.float32(loss)), {}))
    return results


def _by_gradient(
    honest: HonestClients, model: Tensor, state: State, orders: dict[int, list[np.ndarray]]
) -> list[ClientResult]:
    config, dense = honest.setup.config, honest.client_step.trainer.dense
    assert dense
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
    draw = _kept_places if _rows_trained(honest, client) <= MOST_ROWS_KEPT else _places
    return [rows[places] for places in draw(config.seed, round, client, len(rows), steps, size)]


def _places(
    seed: int, round: int, client: int, rows: int, steps: int, size: int
) -> list[np.ndarray]:
    """Where among a client's rows each epoch's lie, as the trainer would draw them."""
    rng = stream(seed, "training", round, client)
    rng.integers(2**63)  # the trainer seeds torch with this
    return [order.astype(np.int32) for order in epoch_orders(np.arange(rows), rng, steps, size)]


_kept_places = lru_cache(1 << 14)(_places)
