"""One client's training on a GPU: flray's trainer beside a bare PyTorch loop on the same data."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from flray.cell.setup import Setup
from flray.clients.numerics import make_gpu_repeatable
from flray.config.job import load_job
from flray.data.dataset import Samples

STEPS, BATCH, REPEATS = 64, 32, 5
CUDA = torch.device("cuda")


def milliseconds_a_step(epoch: Callable[[], object]) -> float:
    seconds = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        epoch()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1000 * median(seconds[1:]) / STEPS


def bare_epoch(module: torch.nn.Module, data: Samples) -> None:
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9, fused=True)
    for rows in torch.randperm(STEPS * BATCH, device=CUDA).split(BATCH):
        optimizer.zero_grad()
        cross_entropy(module(data.x[rows]), data.y[rows]).backward()
        optimizer.step()


def compare(model: str, shape: list[int]) -> None:
    config = load_job({"data": {"name": "synthetic", "shape": shape}, "model": model})
    config = config.variants[0].config
    dataset = config.data.dataset()
    setup, data = Setup.of(config, dataset), dataset.train(CUDA)
    trainer, rows, rng = setup.trainer(CUDA), np.arange(STEPS * BATCH), np.random.default_rng(0)
    module, scaled = config.model.build(dataset.shape).to(CUDA), data.take(slice(None))
    ours = milliseconds_a_step(lambda: trainer.fit(data, rows, rng))
    bare = milliseconds_a_step(lambda: bare_epoch(module, scaled))
    print(f"{model:<10} flray {ours:.3f} ms a step, bare loop {bare:.3f} ms: {bare / ours:.1f} x")


def main() -> None:
    make_gpu_repeatable()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for model, shape in (("mlp", [1, 28, 28]), ("cnn", [1, 28, 28]), ("resnet18", [3, 32, 32])):
        compare(model, shape)


if __name__ == "__main__":
    main()
