"""Components that tests name in their configs."""

import os
import signal
import time
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import nn

import flray


class Normed(flray.Model):
    """Has buffers and draws random numbers."""

    def build(self, data):
        hidden = [nn.Linear(prod(data.sample), 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(8, data.classes))


class NotFinite(flray.Attack):
    def craft(self, updates, context):
        updates = updates.clone()
        updates[0, 3], updates[1:, 5] = torch.nan, torch.inf
        return updates


class Raises(flray.Attack):
    def poison_data(self, x, y, context):
        return x, y[1 // 0]


class Hangs(flray.Attack):
    def poison_data(self, x, y, context):
        time.sleep(3600)


class DiesOnce(flray.Attack):
    """Trains honestly, but kills its own actor unless `marker` exists, which it then creates."""

    depends_on = []
    marker: str

    def after_training(self, x, y, context):
        if not Path(self.marker).exists():
            Path(self.marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)


class Waits(flray.Attack):
    """Trains honestly, but slowly; and in round `at` it waits while `gate`.closed exists."""

    depends_on = []
    gate: str
    at: int
    pause: float = 0.0

    def craft(self, updates, context):
        time.sleep(self.pause)
        if context.round == self.at:
            Path(f"{self.gate}.reached").touch()
            while Path(f"{self.gate}.closed").exists():
                time.sleep(0.05)
        return updates


class Points(flray.DataSource):
    """Client k's samples are all (k, k^2), `sizes[k]` times, with label k."""

    sizes: tuple[int, ...]
    layout: str = "nchw"
    scale: float = 1

    def load(self, rng):
        labels = np.repeat(np.arange(len(self.sizes)), self.sizes)
        x = np.stack([labels, labels**2], axis=1).astype(np.float32)
        return x[:, None, None], labels, x[:, None, None], labels


class ByLabel(flray.Partition):
    def assign(self, labels, clients, rng):
        return labels


class Bowl(nn.Module):
    """For a sample (k, k^2), the cross-entropy is (k + 1) |w - sample|^2 / 2, plus a constant."""

    def __init__(self, classes):
        super().__init__()
        self.w, self.classes = nn.Parameter(torch.zeros(2)), classes

    def forward(self, x):
        x = x.flatten(1)
        energy = (x[:, 0] + 1) * (self.w - x).square().sum(dim=1) / 2
        return -(energy[:, None] + 30) * nn.functional.one_hot(x[:, 0].long(), self.classes)


class Quadratic(flray.Model):
    def build(self, data):
        return Bowl(data.classes)


class Watches(flray.Attack):
    def observe(self, step):
        self.state.setdefault("seen", []).append(step.clone())


class Empties(flray.Attack):
    def poison_data(self, x, y, context):
        return x[:0], y[:0]


class Foretells(flray.Attack):
    """Sends `scale` times its updates, and logs what it expects the server to make of them."""

    needs_honest = True
    scale: float = 1.0

    def craft(self, updates, context):
        context.simulate(-updates)  # a try must leave no trace
        context.log("expected", context.simulate(self.scale * updates).update.double().norm())
        return self.scale * updates


class SpoilsItsGpu(flray.Attack):
    """As a fault of CUDA does, it fails everything that its process does afterwards."""

    faults: bool = True

    def poison_data(self, x, y, context):
        if self.faults:
            os.environ["SPOILT"] = "1"
        if "SPOILT" in os.environ:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return x, y
