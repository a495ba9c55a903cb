"""Runs a cell in this process, with no Ray and no MLflow."""

from dataclasses import dataclass
from pathlib import Path

import torch

from flray.cell.setup import Setup, split_of
from flray.config.job import load_job
from flray.grid.defaults import with_rate
from flray.simulation.local import local_simulation
from flray.simulation.loop import Simulation
from flray.workers import InProcess

PLUGINS = Path(__file__).with_name("components.py")
EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = {
    "rounds": 3,
    "data": {"name": "synthetic", "samples": 400, "test_samples": 200, "classes": 4},
    "model": {"name": "mlp", "hidden": 16},
    "clients": {"count": 6},
    "training": {"lr": 0.1},
}
WAYS_TO_TRAIN = {
    "fedprox": {"algorithm": {"name": "fedprox", "mu": 0.1}},
    "scaffold": {"algorithm": "scaffold", "training": {"lr": 0.1, "schedule": "cosine"}},
    "dsgd": {"algorithm": "dsgd", "training": {"lr": 0.3}},
    "client-adam": {"training": {"optimizer": "adam", "schedule": {"name": "step", "every": 2}}},
    "client-adamw": {"training": {"optimizer": "adamw", "weight_decay": 0.1}},
    "inverse-sqrt": {"training": {"lr": 0.1, "schedule": "inverse_sqrt"}},
    "augment": {"training": {"lr": 0.1, "augment": ["crop", "flip"]}},
    "momentum": {"server": {"optimizer": "momentum", "lr": 0.3, "weight_decay": 0.01}},
    **{name: {"server": {"optimizer": name, "lr": 0.01}} for name in ("adam", "yogi", "adagrad")},
    "fednova": {"algorithm": f"{EXAMPLES}/my_algorithm.py:FedNova"},
    "top-k": {"algorithm": f"{EXAMPLES}/my_algorithm.py:TopK"},
    "nesterov": {"server": {"optimizer": f"{EXAMPLES}/my_optimizer.py:Nesterov"}},
    "step": {"defense": {"name": "median", "steps": [f"{EXAMPLES}/my_step.py:Smooth"]}},
}


_datasets = {}


def _dataset(config):
    source, task = config.data, config.task
    key = repr((id(type(source)), source, task.labels))
    dataset = _datasets.get(key) or _datasets.setdefault(key, source.dataset(task.labels))
    return task.prepare(config.model.prepare(dataset) if config.model.is_pretrained else dataset)


def setup_of(**values):
    (variant,) = load_job(SMALL | values).variants
    dataset = _dataset(variant.config)
    return Setup(with_rate(variant.config, dataset), dataset, split_of(variant.config, dataset))


def simulation_of(setup, device="cpu", workers=InProcess, shards=None):
    return local_simulation(setup, torch.device(device), workers, shards)


def pretending(count):
    class Backwards(InProcess):
        """Splits the work as `count` workers would, and finishes it in reverse."""

        def available(self):
            return count

        def map(self, method, calls, *, hold=False, **_):
            for index, arguments in reversed(list(enumerate(calls))):
                (reply,) = super().map(method, [arguments], hold=hold)
                yield reply._replace(call=index)

    return Backwards


@dataclass
class Run:
    records: list
    simulation: Simulation

    @property
    def model(self):
        return self.simulation.state.model

    @property
    def sha(self):
        return self.records[-1]["final"]["model_sha256"]

    def series(self, metric):
        return [record["metrics"].get(metric) for record in self.records]

    def last(self, metric):
        return self.records[-1]["metrics"][metric]


def simulate(device="cpu", workers=InProcess, shards=None, **values):
    simulation = simulation_of(setup_of(**values), device, workers, shards)
    return Run([progress.record for progress in simulation.run()], simulation)
