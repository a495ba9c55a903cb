"""The attackers' own samples, on which they score and train the models that they consider."""

from functools import cached_property
from math import ceil

import numpy as np
import torch
from torch import Tensor

from flray.algorithms.personal import KEPT, kept_by
from flray.clients.honest import HonestClients
from flray.clients.step import Assignment
from flray.component import Memory
from flray.data.dataset import DataShape, Samples, as_tensor
from flray.evaluation.scoring import output_of
from flray.state.base import State
from flray.tasks.base import Task

FEWEST_BATCHES, MOST_SAMPLES = 6, 256
RARE = 10  # so that a class of two samples does not fill a tenth of each draw
FITTING_SAMPLES = 2048
SAMPLE, GRADIENT, TRAINING, FITTING, GIVEN = range(5)


class OwnData:
    """It reads nothing but these clients' rows of the training set, and only when it is asked."""

    def __init__(
        self, honest: HonestClients, clients: list[int], state: State, rng: np.random.Generator
    ) -> None:
        self._honest, self._clients, self._state, self._rng = honest, clients, state, rng
        self._trainer, self._network = honest.client_step.trainer, honest.client_step.network

    @property
    def shape(self) -> DataShape:
        return self._honest.setup.dataset.shape

    @property
    def task(self) -> Task:
        return self._honest.setup.config.task

    @property
    def has_personal_models(self) -> bool:
        return self._honest.setup.config.algorithm.is_personal

    def sample(self, draw: int = 0) -> Samples:
        """About as many as a client trains on, so that a score costs less than a training."""
        settings, data = self._trainer.settings, self._honest.data
        batches = max(settings.step_count(self._usual), FEWEST_BATCHES)
        count = min(batches * settings.batch_size, MOST_SAMPLES)
        rows = self._chosen(count, self._drawn(SAMPLE, draw))
        return data.take(torch.from_numpy(rows).to(data.y.device))

    def outputs(self, model: Tensor, samples: Samples) -> list[tuple[Tensor, Tensor]]:
        self._load(model)
        dense, count = self._trainer.dense, len(samples.y)
        if dense and dense.reads(samples):
            return [(dense.logits(samples, np.arange(count)), samples.y)]
        parts = (
            samples.take(torch.from_numpy(rows).to(model.device)) for rows in self._batches(count)
        )
        return [(output_of(self._network, x), y) for x, y in parts]

    def gradient(self, model: Tensor, samples: Samples) -> Tensor:
        self._load(model)
        total, rng = torch.zeros_like(model), self._drawn(GRADIENT)
        for rows in self._batches(len(samples.y)):
            _, gradient = self._trainer.gradient(samples, rows, rng)
            total.add_(gradient, alpha=len(rows) / len(samples.y))
        return total

    def train(self, model: Tensor, place: int, draw: int, memory: Memory) -> tuple[Tensor, Memory]:
        rng, settings = self._drawn(TRAINING, draw), self._trainer.settings
        count = min(self._usual, settings.step_count(self._usual) * settings.batch_size)
        rows = self._chosen(count, rng, *self._bounds[place : place + 2])
        work = Assignment(self._state.round, self._clients[place], self._honest.data, rows, rng)
        return self._trained(model, memory, work)

    def fit(self, model: Tensor, samples: Samples) -> Tensor:
        rows, rng = np.arange(len(samples.y)), self._drawn(GIVEN)
        work = Assignment(self._state.round, self._clients[0], samples, rows, rng)
        return self._trained(model, {}, work)[0]

    def _trained(self, model: Tensor, memory: Memory, work: Assignment) -> tuple[Tensor, Memory]:
        if self._network.kept and KEPT not in memory:
            memory = memory | {KEPT: self._kept}
        result = self._honest.client_step(self._whole(model), self._state.algorithm, memory, work)
        return result.update[: len(model)], result.memory

    @cached_property
    def _kept(self) -> Tensor | None:
        """Where layers stay with the clients: those of a client that holds all these samples.

        With untrained ones, or those of one attacker's few classes, every model would seem bad.
        """
        if not self._network.kept:
            return None
        state, rng, device = self._state, self._drawn(FITTING), self._network.device
        theirs = [own[KEPT] for own in kept_by(self._clients, state.clients).values()]
        start = torch.stack(theirs).mean(dim=0) if theirs else None
        rows = self._chosen(FITTING_SAMPLES, rng)
        assignment = Assignment(state.round, self._clients[0], self._honest.data, rows, rng)
        return self._honest.client_step.fit_kept(
            as_tensor(state.model).to(device), start, assignment
        )

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.concatenate([self._honest.setup.split.of(client) for client in self._clients])

    @cached_property
    def _bounds(self) -> np.ndarray:
        """Where each attacker's rows begin, and where the last one's end."""
        return np.r_[0, self._honest.setup.split.sizes[self._clients].cumsum()]

    def _chosen(
        self, count: int, rng: np.random.Generator, start: int = 0, end: int = -1
    ) -> np.ndarray:
        points = rng.uniform(self._chances[start], self._chances[end], count)
        return self._rows[self._chances[1:-1].searchsorted(points, side="right")]

    @cached_property
    def _chances(self) -> np.ndarray:
        """The rows' chances, added up from 0.

        Classes come about equally often, since a few clients' shares say little about everybody's.
        """
        if not self.task.has_classes:
            return np.arange(len(self._rows) + 1.0)
        labels = self._honest.data.y.numpy(force=True)[self._rows]
        return np.r_[0, np.cumsum(1 / (np.bincount(labels)[labels] + RARE))]

    @property
    def _usual(self) -> int:
        return len(self._rows) // len(self._clients)

    @cached_property
    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _drawn(self, purpose: int, draw: int = 0) -> np.random.Generator:
        """What a call draws must not depend on the calls before it, or a replay would differ."""
        return np.random.default_rng([self._seed, purpose, draw])

    def _batches(self, count: int) -> list[np.ndarray]:
        return np.array_split(np.arange(count), ceil(count / self._trainer.settings.batch_size))

    def _whole(self, model: Tensor) -> Tensor:
        buffers = self._state.model[len(model) :]
        return torch.cat([model, as_tensor(buffers).to(model)]) if len(buffers) else model

    def _load(self, model: Tensor) -> None:
        self._network.load_as(self._whole(model), self._kept)
