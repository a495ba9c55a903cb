"""The holdout, as a rule sees it."""

from copy import deepcopy
from functools import cached_property
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from flray.cell.setup import Setup
from flray.clients.step import LocalTraining, Task
from flray.data.dataset import Samples, as_tensor
from flray.errors import CellError
from flray.evaluation.scoring import batches, tally
from flray.models.network import CPU, Network
from flray.state.base import State, copy_to
from flray.training.trainer import Trainer

SERVER = -1
OWN = "algorithm"


class ServerHoldout:
    """Builds its network on first use, since most rules never ask."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def at(self, state: State) -> "ServerHoldout":
        # However often a rule trains in a round, each time starts from the same state.
        self._state, self._before = state, state.holdout.get(OWN, {})
        return self

    @property
    def samples(self) -> Samples:
        # From now on the state says that a rule has read them, whether it declares that or not.
        self._state.holdout.setdefault(OWN, {})
        return self._samples

    @cached_property
    def _samples(self) -> Samples:
        return self._setup.dataset.train(CPU).take(torch.tensor(self._setup.split.server))

    def train(self, rng: np.random.Generator) -> Tensor:
        state, rows = self._state, np.arange(self._count())
        shared, own = copy_to((state.algorithm, self._before), CPU)
        task = Task(state.round, SERVER, self.samples, rows, rng, shared, own)
        update = self._training.update(as_tensor(state.model), task)
        state.holdout[OWN] = copy_to(own, CPU)
        return update[: len(self._training.network.parameters)].clone()

    def loss(self, update: Tensor) -> float:
        network, count = self._loaded(update), self._count()
        return sum(tally(network, self.samples.take(rows)).loss for rows in batches(count)) / count

    def network(self, update: Tensor) -> nn.Module:
        network = self._loaded(update)
        # A pretrained base is shared: it never trains, and may be large.
        weights = network.module.parameters() if self._setup.dataset.pretrained else ()
        module = deepcopy(network.module, {id(w): w for w in weights if not w.requires_grad})
        module.eval()
        return module

    def _loaded(self, update: Tensor) -> Network:
        network = self._training.network
        network.load(as_tensor(self._state.model))
        network.parameters += update.detach().cpu()
        return network

    def _count(self) -> int:
        if not len(self.samples.y):
            raise CellError(
                f"{self._setup.config.defense.title} uses the holdout, which is empty. Set "
                "data.holdout to 100, and `needs_holdout = True` in the class."
            )
        return len(self.samples.y)

    @cached_property
    def _training(self) -> LocalTraining:
        config = self._setup.config
        steps = config.training.step_count(int(np.median(self._setup.split.sizes)))
        settings = config.training.model_copy(update={"steps": steps, "epochs": None})
        if self._setup.split.unseen:
            # A share of the holdout is small, and a last batch of a few rows would rule its update.
            count = self._count()
            size = ceil(count / ceil(count / settings.batch_size))
            settings = settings.model_copy(update={"batch_size": size})
        return LocalTraining(config, Trainer(self._setup.network(), settings, config.task))
