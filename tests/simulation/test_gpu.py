import numpy as np
import pytest
import torch

from flray.errors import CellError
from flray.simulation.failures import blame
from flray.training.trainer import Trainer
from tests.local import setup_of, simulate

pytestmark = pytest.mark.gpu

IMAGES = {"name": "synthetic", "samples": 410, "classes": 4, "shape": [3, 32, 32], "holdout": 0}
CUDA = torch.device("cuda")


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet18"])
def test_a_replayed_graph_trains_as_plain_steps_do(model, precision):
    setup = setup_of(data=IMAGES, model=model, training={"epochs": 2, "precision": precision})
    data, results = setup.dataset.train(CUDA), []
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        for replay in (False, True):
            trainer = Trainer(setup.network(CUDA), setup.config.training, static=replay)
            first = trainer.network.vector.clone()
            for rows in (np.arange(65), np.arange(100, 150)):  # last batches of 1 and 18
                trainer.fit(data, rows, np.random.default_rng(0))
            results.append(trainer.network.vector - first)
    assert results[0].norm() > 0
    assert (results[1] - results[0]).norm() <= 1e-4 * results[0].norm()


@pytest.mark.parametrize("defense", ["fedavg", "median", "fltrust", "foolsgold", "ppbrfl"])
@pytest.mark.parametrize("attack", ["none", "lml", "neurotoxin", "mimic", "adaptive"])
def test_a_cell_on_the_gpu_follows_the_one_on_the_cpu(attack, defense):
    values = {"attack": attack, "defense": defense, "clients": {"count": 8, "malicious": 0.25}}
    on_gpu, on_cpu = simulate("cuda", **values), simulate("cpu", **values)
    assert on_gpu.series("loss") == pytest.approx(on_cpu.series("loss"), rel=0.02)


def test_a_gpu_run_repeats_exactly():
    values = {"data": IMAGES, "model": "resnet18", "training": {"lr": 0.01}}
    assert simulate("cuda", **values).sha == simulate("cuda", **values).sha


def test_running_out_of_memory_names_the_key():
    with pytest.raises(CellError, match="resources.gpus_per_actor"), blame("client 0"):
        torch.empty(1 << 40, device=CUDA)
