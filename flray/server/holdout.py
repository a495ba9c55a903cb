"""The holdout, as a rule sees it."""

from copy import deepcopy
from functools import cached_property
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from flray.algorithms.personal import KEPT
from flray.cell.setup import Setup
from flray.clients.step import Assignment, ClientStep
from flray.data.dataset import Samples, as_tensor
from flray.errors import CellError
from flray.evaluation.scoring import mean_loss
from flray.models.network import CPU, Network
from flray.randomness import stream
from flray.state.base import State
from flray.training.trainer import Trainer

SERVER = -1
OWN = "algorithm"


class ServerData:
    """The server's samples, and a client's step to train on them. Most rules never ask for them."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @cached_property
    def samples(self) -> Samples:
        return self.setup.dataset.train(CPU).take(torch.tensor(self.setup.split.server))

    @cached_property
    def step(self) -> ClientStep:
        config, count = self.setup.config, len(self.setup.split.server)
        steps = config.training.step_count(int(np.median(self.setup.split.sizes)))
        settings = config.training.model_copy(update={"steps": steps, "epochs": None})
        if self.setup.split.unseen and count:
            # A share of the holdout is small, and a last batch of a few rows would rule its update.
            size = ceil(count / ceil(count / settings.batch_size))
            settings = settings.model_copy(update={"batch_size": size})
        return ClientStep(config, Trainer(self.setup.network(), settings, config.task))


class ServerHoldout:
    """The server's samples with the global model of one decision."""

    def __init__(self, data: ServerData, state: State) -> None:
        self._data, self._state = data, state
        self.memory = state.holdout
        """The state's next `holdout`. It is empty until a rule has read the samples."""

    @property
    def samples(self) -> Samples:
        self.memory = self.memory or {OWN: {}}
        return self._data.samples

    def train(self, rng: np.random.Generator) -> Tensor:
        """However often a rule trains in a round, each time starts from the same state."""
        state, step, rows = self._state, self._data.step, np.arange(self._count())
        assignment = Assignment(state.round, SERVER, self.samples, rows, rng)
        own = state.holdout.get(OWN, {})
        result = step(as_tensor(state.model), state.algorithm, own, assignment)
        self.memory = self.memory | {OWN: result.memory}
        return result.update[: len(step.network.parameters)]

    def loss(self, update: Tensor) -> float:
        self._count()  # refuses an empty holdout
        setup = self._data.setup
        return mean_loss(setup.config.task, self._loaded(update), self.samples, setup.dataset.shape)

    def network(self, update: Tensor) -> nn.Module:
        network = self._loaded(update)
        # A pretrained base is shared: it never trains, and may be large.
        weights = network.module.parameters() if self._data.setup.dataset.pretrained else ()
        module = deepcopy(network.module, {id(w): w for w in weights if not w.requires_grad})
        module.eval()
        return module

    @cached_property
    def _kept(self) -> Tensor | None:
        """Where layers stay with the clients, the server trains its own to judge a model with."""
        state, step = self._state, self._data.step
        if not step.network.kept:
            return None
        rng = stream(self._data.setup.config.seed, "server layers", state.round)
        assignment = Assignment(state.round, SERVER, self.samples, np.arange(self._count()), rng)
        kept = step.fit_kept(as_tensor(state.model), state.holdout.get(KEPT), assignment)
        self.memory = self.memory | {KEPT: kept}
        return kept

    def _loaded(self, update: Tensor) -> Network:
        network = self._data.step.network
        network.load_as(as_tensor(self._state.model), self._kept)
        network.parameters += update.detach().cpu()
        return network

    def _count(self) -> int:
        if not len(self.samples.y):
            raise CellError(
                f"{self._data.setup.config.defense.title} uses the holdout, which is empty. Set "
                "data.holdout to 100, and `needs_holdout = True` in the class."
            )
        return len(self.samples.y)
