"""The fast path of `dsgd` on a dense stack: all start from one model, so one pass serves many.

It gives each client the bits that `LocalTraining` would.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from flray.algorithms.dsgd import Dsgd
from flray.cell.setup import Setup
from flray.component import Memory
from flray.data.dataset import Samples
from flray.randomness import stream
from flray.state.base import State
from flray.training.trainer import Trainer

PASS_BYTES = 4 << 20  # of gradients


class Step(NamedTuple):
    client: int
    loss: float
    update: Tensor
    state: Memory


def can_train_together(setup: Setup, trainer: Trainer) -> bool:
    return type(setup.config.algorithm) is Dsgd and trainer.stacks_gradients


def train_together(
    setup: Setup, trainer: Trainer, samples: Samples, state: State, clients: list[int]
) -> Iterator[Step]:
    """The trainer's network holds the global model."""
    config, algorithm = setup.config, setup.config.algorithm
    assert isinstance(algorithm, Dsgd)
    by_batch = defaultdict(list)
    for client in clients:
        by_batch[min(setup.split.sizes[client], config.training.batch_size)].append(client)
    at_once, lr = max(PASS_BYTES // trainer.network.vector.nbytes, 1), config.client_lr(state.round)
    for alike in by_batch.values():
        for group in (alike[start : start + at_once] for start in range(0, len(alike), at_once)):
            rngs = [stream(config.seed, "training", state.round, client) for client in group]
            losses, gradients = trainer.gradients(samples, list(map(setup.split.of, group)), rngs)
            for client, loss, gradient in zip(group, losses.tolist(), gradients, strict=True):
                momentum = algorithm.momentum(state.clients.get(client, {}), gradient)
                kept = {"momentum": momentum} if algorithm.beta else {}
                yield Step(client, loss, torch.mul(momentum, -lr, out=gradient), kept)
