"""Compares dsgd with ByzFL's client, and the server optimisers with Flower's strategies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import byzfl
import numpy as np
import torch
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy
from torch.utils.data import DataLoader

from flray import registry
from flray.algorithms.context import TrainingContext

ROUNDS, LENGTH, LR = 12, 50, 0.3
ADAPTIVE = {"eta": LR, "tau": 1e-3}
STRATEGIES = {
    "momentum": (strategy.FedAvgM, {"server_learning_rate": LR, "server_momentum": 0.9}),
    "yogi": (strategy.FedYogi, ADAPTIVE),
    "adagrad": (strategy.FedAdagrad, ADAPTIVE),
}


def with_flower(rng: np.random.Generator) -> Iterator[tuple[str, str, Any, Any]]:
    """Flower's FedAdam corrects the bias, and so is another method."""
    for name, (kind, options) in STRATEGIES.items():
        ours = theirs = rng.normal(size=LENGTH)
        optimizer = registry.build("optimizer", name, Path())
        peer = kind(initial_parameters=ndarrays_to_parameters([theirs]), **options)
        for round in range(1, ROUNDS + 1):
            update = rng.normal(size=LENGTH) * rng.choice([0.01, 1])
            trained = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([theirs + update]), 1, {})
            (theirs,) = parameters_to_ndarrays(peer.aggregate_fit(round, [(None, trained)], [])[0])
            ours = ours - LR * optimizer.direction(torch.from_numpy(-update), None).numpy()
        yield name, "Flower", ours, theirs


def with_byzfl(rng: np.random.Generator) -> Iterator[tuple[str, str, Any, Any]]:
    """flray's dsgd gets the gradients that ByzFL's client computes."""
    images = torch.from_numpy(rng.random((ROUNDS, 5, 1, 28, 28), np.float32))
    batches = [(x, torch.from_numpy(rng.integers(10, size=5))) for x in images]
    client = byzfl.Client(
        {"model_name": "fc_mnist", "device": "cpu", "loss_name": "NLLLoss", "momentum": 0.9}
        | {"optimizer_name": "SGD", "learning_rate": LR, "weight_decay": 0.0, "milestones": []}
        | {"learning_rate_decay": 1.0, "LabelFlipping": False, "nb_labels": 10}
        | {
            "training_dataloader": DataLoader(batches, batch_size=None),
            "store_per_client_metrics": False,
        }
    )
    algorithm = registry.build("algorithm", "dsgd", Path())
    unused = ("model", "network", "fit", "fit_own")
    context = TrainingContext(
        **dict.fromkeys(unused) | {"round": 1, "client": 0, "samples": 5, "steps": 1},
        rng=rng,
        lr=LR,
        state={},
        gradient=lambda: client.get_flat_gradients().clone(),
    )
    for _ in batches:
        client.compute_gradients()
        theirs = -LR * client.get_flat_gradients_with_momentum().numpy()
        yield "dsgd", "ByzFL", algorithm.train(context), theirs
