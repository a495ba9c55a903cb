"""From the global model to one update, by the cell's algorithm. Attackers take the same way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flray.algorithms.context import TrainingContext
from flray.component import Memory, checked_vector
from flray.config.schema import Config
from flray.data.dataset import Samples
from flray.plugins.memory import reading_only
from flray.randomness import stream
from flray.training.trainer import GradientHook, Loss, Trainer


class Tampering(NamedTuple):
    """Where an attack reaches into the training."""

    loss: Loss | None = None
    adjust: GradientHook | None = None
    inspect: Callable[[], None] | None = None
    epochs: int | None = None
    lr: float | None = None
    after_step: Callable[[], None] | None = None


@dataclass
class Task:
    """One client's training in one round."""

    round: int
    client: int
    data: Samples
    rows: np.ndarray
    rng: np.random.Generator
    """Draws the batches."""
    shared: Memory
    """The algorithm's `self.state`."""
    own: Memory
    """Its `context.state`."""
    tampering: Tampering = Tampering()
    loss: Tensor | None = None
    metrics: dict[str, float] = field(default_factory=dict)


class LocalTraining:
    def __init__(self, config: Config, trainer: Trainer) -> None:
        self.network = trainer.network
        self._config, self._trainer = config, trainer
        self._is_plugin = any(each is config.algorithm for each in config.plugins())

    def update(self, model: Tensor, task: Task) -> Tensor:
        """Parameters and buffers, which the next call overwrites. It fills in the task's loss."""
        network, inspect = self.network, task.tampering.inspect
        network.load(model)
        if len(task.rows) and self._config.algorithm.overrides("train"):
            return self._by_algorithm(model, task)
        if len(task.rows):
            self._fit(task)
        if inspect:
            inspect()
        return network.vector.sub_(model)

    def _by_algorithm(self, model: Tensor, task: Task) -> Tensor:
        network, algorithm = self.network, self._config.algorithm
        split = len(network.parameters)
        with reading_only(algorithm, task.shared, self._is_plugin):
            sent = algorithm.train(self._context(model[:split], task))
        sent = checked_vector(sent, network.parameters, f"{algorithm.title}.train")
        if task.tampering.inspect:
            # The attack sees the model that the update stands for, and may change it.
            sent, before = sent.clone(), model[:split] + sent
            network.parameters.copy_(before)
            task.tampering.inspect()
            sent += network.parameters - before
        network.parameters.copy_(sent)
        network.vector[split:] -= model[split:]
        return network.vector

    def _context(self, model: Tensor, task: Task) -> TrainingContext:
        def fit(adjust: GradientHook | None = None, loss: Loss | None = None) -> Tensor:
            self._fit(task, adjust, loss)
            return self.network.parameters - model

        def gradient(loss: Loss | None = None) -> Tensor:
            hooks = self._hooks(task, None, loss)
            task.loss, flat = self._trainer.gradient(task.data, task.rows, task.rng, *hooks)
            return flat

        return TrainingContext(
            round=task.round,
            rng=stream(self._config.seed, "algorithm", task.round, task.client + 1),
            metrics=task.metrics,
            client=task.client,
            samples=len(task.rows),
            steps=self._steps(task),
            lr=self._lr(task),
            model=model,
            network=self.network,
            state=task.own,
            fit=fit,
            gradient=gradient,
        )

    def _fit(
        self, task: Task, adjust: GradientHook | None = None, loss: Loss | None = None
    ) -> None:
        hooks, lr, steps = self._hooks(task, adjust, loss), self._lr(task), self._steps(task)
        after = task.tampering.after_step
        task.loss = self._trainer.fit(task.data, task.rows, task.rng, *hooks, lr, steps, after)

    def _lr(self, task: Task) -> float:
        return task.tampering.lr or self._config.client_lr(task.round)

    def _steps(self, task: Task) -> int:
        settings, epochs = self._trainer.settings, task.tampering.epochs
        if epochs:
            return epochs * ceil(len(task.rows) / settings.batch_size)
        return settings.step_count(len(task.rows))

    def _hooks(
        self, task: Task, adjust: GradientHook | None, loss: Loss | None
    ) -> tuple[Loss | None, GradientHook | None]:
        """An attack has the last word: its loss and its hook come after the algorithm's."""
        attack = task.tampering
        tamper, loss = attack.adjust, attack.loss or loss
        if not tamper:
            return loss, adjust
        return loss, lambda flat: tamper(adjust(flat) if adjust else flat)
