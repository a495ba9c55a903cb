import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torchvision.models import resnet18

from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.models.network import CPU
from tests.local import setup_of, simulate


def data(shape, samples=40, classes=4):
    return {
        "name": "synthetic",
        "samples": samples,
        "test_samples": classes,
        "classes": classes,
        "shape": shape,
    }


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet18"])
@pytest.mark.parametrize("shape", [[1, 8, 8], [3, 32, 20]])
def test_every_model_fits_the_datas_shape(model, shape):
    module = setup_of(model=model, data=data(shape)).network().module
    assert module(torch.zeros(2, *shape)).shape == (2, 4)


def test_the_cnn_has_the_papers_layers():
    network = setup_of(model="cnn", data=data([1, 28, 28], classes=26)).network()
    convolutions = (9 * 1 + 1) * 32 + (9 * 32 + 1) * 64 + (9 * 64 + 1) * 128 + (9 * 128 + 1) * 128
    assert len(network.vector) == convolutions + 129 * 1024 + 1025 * 26


def test_steps_run_on_into_further_epochs():
    setup, sizes = setup_of(training={"steps": 5, "batch_size": 4}), []

    def loss(model, x, y):
        sizes.append(len(y))
        return cross_entropy(model(x), y)

    setup.trainer().fit(setup.dataset.train(CPU), np.arange(10), np.random.default_rng(0), loss)
    assert sizes == [4, 4, 2, 4, 4]


def test_a_client_with_one_sample_trains_under_batchnorm():
    one_each = data([1, 8, 8], samples=2, classes=2)
    run = simulate(model="resnet18", data=one_each, clients={"count": 2}, rounds=1)
    assert [(row["samples"], row["status"]) for row in run.records[0]["clients"]] == [
        (1, "used")
    ] * 2
    assert run.last("step_norm") > 0


def test_a_narrow_resnet_is_torchvisions_with_an_eighth_of_the_channels():
    model = {"name": "resnet18", "width": 8}
    narrow = setup_of(model=model, data=data([3, 32, 32])).network().module
    expected = {
        name: [size // 8 if size >= 64 else size for size in value.shape]
        for name, value in resnet18(num_classes=4).state_dict().items()
    }
    assert {name: list(value.shape) for name, value in narrow.state_dict().items()} == expected
    assert narrow(torch.zeros(2, 3, 32, 32)).shape == (2, 4)


def test_bf16_follows_float32():
    exact, rough = (simulate(training={"lr": 0.1, "precision": p}) for p in ("float32", "bf16"))
    assert rough.sha != exact.sha
    assert rough.last("loss") == pytest.approx(exact.last("loss"), rel=0.01)


def test_a_table_of_unscaled_features_trains_with_the_mlp_and_is_refused_by_the_cnn(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3)) * [1e4, 1e-3, 0] + [5e4, 0, 7]
    np.savez(tmp_path / "table.npz", x=x, y=np.where(x[:, 1] > 0, "yes", "no"))
    table = {"name": "npz", "path": tmp_path / "table.npz"}
    assert simulate(data=table, rounds=8).last("accuracy") > 0.9
    with pytest.raises(InputError, match="model: cnn needs images"):
        prepare(load_job({"data": table, "model": "cnn"}))


@pytest.mark.parametrize("side", [32, 40])
def test_resnet_computes_what_torchvisions_does(side):
    ours = setup_of(model="resnet18", data=data([3, side, side])).network().module.double()
    theirs = resnet18(num_classes=4).double()
    theirs.load_state_dict(ours.state_dict())
    x = torch.rand(4, 3, side, side, generator=torch.Generator().manual_seed(0)).double()
    gradients = [
        torch.autograd.grad(cross_entropy(module(x), torch.arange(4)), list(module.parameters()))
        for module in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("side", [7, 8])
def test_a_narrow_shortcut_has_the_gradients_of_a_strided_convolution(side):
    model = {"name": "resnet18", "width": 4}
    ours = setup_of(model=model, data=data([3, 32, 32])).network().module
    ours = next(layer for name, layer in ours.named_modules() if name.endswith("downsample.0"))
    x = torch.rand(8, 4, side, side, generator=torch.Generator().manual_seed(0))
    x = x.to(memory_format=torch.channels_last).requires_grad_()
    theirs = torch.nn.functional.conv2d(x.double(), ours.weight.double(), stride=2)
    gradients = [
        torch.autograd.grad(y.square().mean(), [x, ours.weight]) for y in (ours(x), theirs)
    ]
    torch.testing.assert_close(*gradients)
