"""One client's step: from the global model to an update, by the cell's algorithm.

Attackers take the same step, on other data and with hooks into the training.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.algorithms.context import TrainingContext
from flray.algorithms.personal import KEPT, without_kept
from flray.component import Memory, checked_vector
from flray.config.schema import Config
from flray.data.dataset import Samples
from flray.errors import CellError
from flray.models.network import CPU
from flray.plugins.memory import reading_only
from flray.randomness import stream
from flray.state.memory import copy_for, copy_to
from flray.training.trainer import GradientHook, Loss, Trainer

FITTING_STEPS = 50, 200  # the fewest and the most, for layers that start untrained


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
    """The places of the client's samples in `data`."""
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
        self._first = self.network.vector.clone() if config.algorithm.has_own_model else None

    def __call__(
        self, model: Tensor, shared: Memory, own: Memory, assignment: Assignment
    ) -> ClientResult:
        """`shared` is the algorithm's state on the server, and `own` its state on this client."""
        network, after_training = self.network, assignment.tampering.after_training
        training = _Training(self.config, self.trainer, assignment, self._first)
        network.load_as(model, own.get(KEPT))
        if len(assignment.rows) and self.config.algorithm.has_client_half:
            algorithm, device = self.config.algorithm, network.device
            shared, own = (copy_for(algorithm, m, device) for m in (shared, without_kept(own)))
            update = self._by_algorithm(model, shared, own, training)
            if algorithm.writes_in_place or device != CPU:  # it may have kept a view of the network
                own = copy_to(own, CPU)
            if network.kept:
                own[KEPT] = network.kept_values()
        else:
            if len(assignment.rows):
                training.fit()
            if after_training:
                after_training()
            update = network.vector - model
        loss = None if training.loss is None else float(training.loss)
        return ClientResult(update, own, loss, training.metrics)

    @torch.inference_mode(False)  # whoever judges a model may have turned gradients off
    @torch.enable_grad()
    def fit_kept(self, model: Tensor, kept: Tensor | None, assignment: Assignment) -> Tensor:
        """The layers that stay, trained from these values while `model` stands still.

        It is for whoever must judge a model and has no trained layers of its own to do so with.
        """
        (round, _, data, rows, rng, _), settings = assignment, self.trainer.settings
        steps = int(np.clip(settings.step_count(len(rows)), *FITTING_STEPS))
        self.network.load_as(model, kept)
        self.trainer.fit(
            data, rows, rng, None, torch.zeros_like, self.config.client_lr(round), steps
        )
        return self.network.kept_values()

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
    first_model: Tensor | None
    """None unless the algorithm has personal models, which start as that."""
    loss: Tensor | float | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    def context(self, model: Tensor, own: Memory) -> TrainingContext:
        network, (round, client, *_) = self.trainer.network, self.assignment

        def fit(adjust: GradientHook | None = None, loss: Loss | None = None) -> Tensor:
            self.fit(adjust, loss)
            return network.parameters - model

        draws = None if self.first_model is None else deepcopy(self.assignment.rng)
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
            fit_own=partial(self.fit_own, draws),
            gradient=self.gradient,
        )

    def fit(self, adjust: GradientHook | None = None, loss: Loss | None = None) -> None:
        _, _, data, rows, rng, attack = self.assignment
        hooks = self._hooks(adjust, loss)
        self.loss = self.trainer.fit(
            data, rows, rng, *hooks, self._lr, self._steps, attack.after_step
        )

    def fit_own(
        self,
        draws: np.random.Generator | None,
        start: Tensor | None,
        adjust: GradientHook | None = None,
        loss: Loss | None = None,
    ) -> Tensor:
        """No attack reaches into it, since this model is never sent."""
        network, title = self.trainer.network, self.config.algorithm.title
        if draws is None or self.first_model is None:
            raise CellError(f"{title} calls context.fit_own, but has no method `own_model`.")
        (round, _, data, rows, *_), before = self.assignment, network.whole.vector.clone()
        start = self.first_model if start is None else start
        if tuple(getattr(start, "shape", ())) != network.vector.shape:
            raise CellError(
                f"{title} must give context.fit_own None, or the {len(network.vector)} parameters "
                "and buffers of a model, such as `context.network.vector`."
            )
        network.load(start)
        self.trainer.fit(data, rows, deepcopy(draws), loss, adjust, self.config.client_lr(round))
        trained = network.vector.clone()
        network.whole.load(before)
        return trained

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
