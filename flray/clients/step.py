"""One client's step: from the global model to an update, by the cell's algorithm.

Attackers take the same step, on other data and with hooks into the training.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.algorithms.context import TrainingContext
from flray.component import Memory, checked_vector
from flray.config.schema import Config
from flray.data.dataset import Samples
from flray.models.network import CPU
from flray.plugins.memory import reading_only
from flray.randomness import stream
from flray.state.memory import copy_for, copy_to
from flray.training.trainer import GradientHook, Loss, Trainer


class Tampering(NamedTuple):
    """Where an attack reaches into the training."""

    loss: Loss | None = None
    adjust: GradientHook | None = None
    after_step: Callable[[], None] | None = None
    after_training: Callable[[], None] | None = None
    epochs: int | None = None
    lr: float | None = None


class Assignment(NamedTuple):
    """What one client trains on in one round."""

    round: int
    client: int
    data: Samples
    rows: np.ndarray
    """Its own among `data`."""
    rng: np.random.Generator
    """Draws the batches."""
    tampering: Tampering = Tampering()


class ClientResult(NamedTuple):
    update: Tensor
    """The change of the parameters, and then that of the buffers."""
    memory: Memory
    """The client's next state, on the CPU."""
    loss: float | None
    metrics: dict[str, float]


class ClientStep:
    """A pure function. The trainer's network is scratch space, which each call loads anew."""

    def __init__(self, config: Config, trainer: Trainer) -> None:
        self.config, self.trainer, self.network = config, trainer, trainer.network

    def __call__(
        self, model: Tensor, shared: Memory, own: Memory, assignment: Assignment
    ) -> ClientResult:
        """`shared` is the algorithm's state on the server, and `own` its state on this client."""
        network, training = self.network, _Training(self.config, self.trainer, assignment)
        after_training = assignment.tampering.after_training
        network.load(model)
        if len(assignment.rows) and self.config.algorithm.has_client_half:
            algorithm, device = self.config.algorithm, network.device
            shared, own = copy_for(algorithm, shared, device), copy_for(algorithm, own, device)
            update = self._by_algorithm(model, shared, own, training)
            if algorithm.writes_in_place or device != CPU:  # it may have kept a view of the network
                own = copy_to(own, CPU)
        else:
            if len(assignment.rows):
                training.fit()
            if after_training:
                after_training()
            update = network.vector - model
        loss = None if training.loss is None else float(training.loss)
        return ClientResult(update, own, loss, training.metrics)

    def _by_algorithm(
        self, model: Tensor, shared: Memory, own: Memory, training: "_Training"
    ) -> Tensor:
        network, algorithm = self.network, self.config.algorithm
        count = len(network.parameters)
        with reading_only(algorithm, shared, algorithm.writes_in_place):
            sent = algorithm.train(training.context(model[:count], own))
        sent = checked_vector(sent, network.parameters, f"{algorithm.title}.train")
        if after_training := training.assignment.tampering.after_training:
            # The attack sees the model that the update stands for, and may change it.
            sent, before = sent.clone(), model[:count] + sent
            network.parameters.copy_(before)
            after_training()
            sent += network.parameters - before
        if count == len(model) and not algorithm.writes_in_place:
            return sent
        return torch.cat([sent, network.vector[count:] - model[count:]])


@dataclass
class _Training:
    """What an algorithm can ask of the trainer within one step, and what that has logged."""

    config: Config
    trainer: Trainer
    assignment: Assignment
    loss: Tensor | float | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    def context(self, model: Tensor, own: Memory) -> TrainingContext:
        network, (round, client, *_) = self.trainer.network, self.assignment

        def fit(adjust: GradientHook | None = None, loss: Loss | None = None) -> Tensor:
            self.fit(adjust, loss)
            return network.parameters - model

        return TrainingContext(
            round=round,
            rng=stream(self.config.seed, "algorithm", round, client + 1),
            metrics=self.metrics,
            client=client,
            samples=len(self.assignment.rows),
            steps=self._steps,
            lr=self._lr,
            model=model,
            network=network,
            state=own,
            fit=fit,
            gradient=self.gradient,
        )

    def fit(self, adjust: GradientHook | None = None, loss: Loss | None = None) -> None:
        _, _, data, rows, rng, attack = self.assignment
        hooks = self._hooks(adjust, loss)
        self.loss = self.trainer.fit(
            data, rows, rng, *hooks, self._lr, self._steps, attack.after_step
        )

    def gradient(self, loss: Loss | None = None) -> Tensor:
        _, _, data, rows, rng, _ = self.assignment
        self.loss, gradient = self.trainer.gradient(data, rows, rng, *self._hooks(None, loss))
        return gradient

    @property
    def _lr(self) -> float:
        return self.assignment.tampering.lr or self.config.client_lr(self.assignment.round)

    @property
    def _steps(self) -> int:
        settings, samples = self.trainer.settings, len(self.assignment.rows)
        if epochs := self.assignment.tampering.epochs:
            return epochs * ceil(samples / settings.batch_size)
        return settings.step_count(samples)

    def _hooks(
        self, adjust: GradientHook | None, loss: Loss | None
    ) -> tuple[Loss | None, GradientHook | None]:
        """An attack has the last word: its loss and its hook come after the algorithm's."""
        attack = self.assignment.tampering
        if (tamper := attack.adjust) and adjust:
            return attack.loss or loss, lambda gradient: tamper(adjust(gradient))
        return attack.loss or loss, tamper or adjust
