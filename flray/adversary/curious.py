"""A curious server: what it is shown in a round, and how much of the data that gives away.

It draws from streams of its own and works on a network of its own, so the training is untouched.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch

from flray.cell.cohort import Cohort
from flray.cell.setup import Setup
from flray.config.schema import Config
from flray.data.dataset import Samples, as_tensor
from flray.models.network import seed_torch
from flray.privacy.inversion import Images, recover
from flray.privacy.scoring import Leak, decoys_for, score
from flray.randomness import stream
from flray.training.trainer import Trainer
from flray.transports.updates import OpenedSum

MOST_SCORED = 4096  # of the true images behind one vector


class Target(NamedTuple):
    """One vector to attack."""

    round: int
    number: int
    update: np.ndarray
    clients: list[int]
    honest: list[int]
    """Those whose images count as the truth. The attack is not told."""


def is_curious(config: Config, round: int) -> bool:
    return bool(config.evaluation.inversion and round in config.evaluation.inversion.rounds)


def victims(config: Config, round: int, cohort: Cohort) -> list[int]:
    """Without encryption the server sees every update, and attacks these."""
    if config.is_encrypted or not is_curious(config, round):
        return []
    assert config.evaluation.inversion
    order = stream(config.seed, "victims", round).permutation(cohort.present).tolist()
    return [c for c in order if c not in cohort.attackers][: config.evaluation.inversion.views]


def targets(
    config: Config, round: int, views: list[OpenedSum], attackers: Collection[int]
) -> list[Target]:
    """Of the views with an honest client in them, those of the fewest clients."""
    assert config.evaluation.inversion
    useful = [view for view in views if any(c not in attackers for c in view.clients)]
    chosen = sorted(useful, key=lambda view: len(view.clients))[: config.evaluation.inversion.views]
    return [
        Target(round, number, vector.numpy(), clients, [c for c in clients if c not in attackers])
        for number, (clients, vector) in enumerate(chosen)
        if vector.isfinite().all()
    ]


def invert(setup: Setup, train: Samples, test: Samples, model: np.ndarray, target: Target) -> Leak:
    """A worker's part. The attack gets the model, the vector and the number of images."""
    config, dataset, device = setup.config, setup.dataset, train.y.device
    settings, trainer = config.evaluation.inversion, setup.trainer(device)
    assert settings
    rng, network = stream(config.seed, "inversion", target.round, target.number), trainer.network
    is_bytes, known = dataset.x_test.dtype == np.uint8, dataset.x_test
    low, high = (0.0, 1.0) if is_bytes else (float(known.min()), float(known.max()))
    count = min(sum(_images_used(setup, client) for client in target.clients), settings.samples)
    network.load(as_tensor(model))
    seed_torch(rng, device)
    update, images = as_tensor(target.update).to(device), Images(dataset.shape.sample, low, high)
    recovered = recover(network, config.task, update, images, count, settings.iterations, rng)

    true = _true_images(setup, trainer, train, target, rng)
    decoys = decoys_for(true.y.cpu().numpy(), dataset.y_test, rng)
    unseen = test.take(torch.from_numpy(decoys).to(device))
    sets = (recovered, true.x, unseen.x)
    return score(*(((each - low) / (high - low or 1)).cpu().numpy() for each in sets))


def _images_used(setup: Setup, client: int) -> int:
    training, held = setup.config.training, int(setup.split.sizes[client])
    return min(training.step_count(held) * training.batch_size, held)


def _true_images(
    setup: Setup, trainer: Trainer, train: Samples, target: Target, rng: np.random.Generator
) -> Samples:
    """The batches that the clients drew, as augmented; no more than there are decoys for."""
    most, batches, count = min(MOST_SCORED, len(setup.dataset.y_test)), [], 0
    for client in rng.permutation(target.honest).tolist():
        draws = stream(setup.config.seed, "training", target.round, client)
        wanted = min(count + _images_used(setup, client), most)
        for batch in trainer.batches(train, setup.split.of(client), draws):
            if count >= wanted:
                break
            batches.append(batch)
            count += len(batch.y)
    return Samples(*(torch.cat(part)[:most] for part in zip(*batches, strict=True)))
