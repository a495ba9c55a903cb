"""The fast path for clients that only train a dense stack, on their own data or on poisoned data.

Preparing such a client takes about as long as training it, so here many train in one compiled call,
in threads where the cell has spare cores, and the cells of a seed share the drawing of their
batches. Each client gets the bits of `ClientStep`.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.clients.honest import HonestClients, batch_stream
from flray.component import Memory
from flray.data.dataset import Samples
from flray.models.network import CPU
from flray.state.base import State
from flray.training.dense import Momenta
from flray.training.trainer import epoch_orders

MOST_ROWS = 1 << 16  # in all of a client's batches
MOST_ROWS_KEPT = 1024
PASS_BYTES = 8 << 20  # of updates, so that they are still in the cache when they are sent
# In rows times parameters. A core does about 1.5e10 of them in a second.
LONGEST_PASS = 1e10  # a run cannot be stopped within one
WORTH_THREADS = 1e7


class Learner(NamedTuple):
    client: int
    data: Samples
    rows: np.ndarray
    """The places of the client's samples in `data`."""


class Together:
    """One group's clients in one round."""

    def __init__(self, honest: HonestClients, model: Tensor, state: State, threads: int) -> None:
        config, self._trainer = honest.setup.config, honest.client_step.trainer
        self._config, self._model, self._state, self._threads = config, model, state, threads
        algorithm, self._readable = config.algorithm, dict[int, bool]()
        self._beta = algorithm.dsgd_beta
        is_plain = config.training.optimizer == "sgd" and not algorithm.has_client_half
        self.applies = bool(self._trainer.dense) and (is_plain or self._beta is not None)

    def takes(self, learner: Learner) -> bool:
        if id(data := learner.data) not in self._readable:
            self._readable[id(data)] = bool(self._trainer.dense_for(data, np.arange(0)))
        most = min(MOST_ROWS, LONGEST_PASS / self._model.shape[0])
        return self._readable[id(data)] and 0 < self._rows_trained(learner) <= most

    def passes(self, learners: list[Learner]) -> Iterator[list[Learner]]:
        work = max(map(self._rows_trained, learners), default=1) * len(self._model)
        size = max(int(min(PASS_BYTES / self._model.nbytes, LONGEST_PASS / work)), self._threads)
        return (learners[start : start + size] for start in range(0, len(learners), size))

    def train(
        self, learners: list[Learner], starts: list[Tensor], updates: Tensor
    ) -> list[tuple[float, Memory]]:
        """Writes to each one's row its update from its start. Returns its loss and next state."""
        settings, dense, state = self._config.training, self._trainer.dense, self._state
        assert dense
        momenta, memories = None, [dict[str, Tensor]() for _ in learners]
        if self._beta is not None:
            before = [state.clients.get(each.client, {}).get("momentum") for each in learners]
            momenta = Momenta(self._beta, before, [torch.empty_like(self._model) for _ in learners])
            memories = [{"momentum": each} if self._beta else {} for each in momenta.after]
        work = sum(map(self._rows_trained, learners)) * len(self._model)
        threads = min(self._threads, len(learners)) if work >= WORTH_THREADS else 1
        epochs = [(learner.data, self._orders(learner)) for learner in learners]
        lr = self._config.client_lr(state.round)
        totals = dense.train_each(starts, epochs, updates, lr, momenta, threads)
        steps = [settings.step_count(len(learner.rows)) for learner in learners]
        losses = (np.array(totals) / steps).astype(np.float32).tolist()
        return list(zip(losses, memories, strict=True))

    def _rows_trained(self, learner: Learner) -> int:
        settings, held = self._config.training, len(learner.rows)
        return settings.step_count(held) * min(settings.batch_size, held)

    def _orders(self, learner: Learner) -> list[np.ndarray]:
        config, (client, _, rows) = self._config, learner
        steps, size = config.training.step_count(len(rows)), config.training.batch_size
        draw = _kept_places if self._rows_trained(learner) <= MOST_ROWS_KEPT else _places
        epochs = draw(config.seed, self._state.round, client, len(rows), steps, size)
        return [rows.take(places) for places in epochs]


def _places(
    seed: int, round: int, client: int, rows: int, steps: int, size: int
) -> list[np.ndarray]:
    """Where among a client's rows each epoch's lie."""
    orders = epoch_orders(np.arange(rows), batch_stream(seed, round, client), steps, size, CPU)
    return [order.astype(np.min_scalar_type(rows)) for order in orders]


_kept_places = lru_cache(1 << 14)(_places)
