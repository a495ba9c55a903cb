"""Counts the hidden units that never fire, at the end of jobs/lml/variants.yaml."""

import sys

import torch

from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.models.network import CPU
from flray.simulation.local import local_simulation


def dead_units(config: Config, dataset: Dataset) -> int:
    simulation = local_simulation(setup := Setup.of(config, dataset))
    for _ in simulation.run():
        pass
    network = setup.network()
    network.load(torch.tensor(simulation.state.model))
    with torch.no_grad():
        hidden = network.module[:-1](dataset.test(CPU).take(slice(None)).x)
    return int((hidden.amax(dim=0) == 0).sum())


def main() -> None:
    torch.set_num_threads(1)
    variants = load_job("jobs/lml/variants.yaml", ["defense=fedavg", *sys.argv[1:]]).variants
    dataset = variants[0].config.data.dataset()
    for variant in variants:
        print(f"{variant.label}: {dead_units(variant.config, dataset)} dead", flush=True)


if __name__ == "__main__":
    main()
