"""Users' own modules, on users' own arrays."""

from collections import namedtuple
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.models import googlenet
from torchvision.ops import FrozenBatchNorm2d

import flray
from flray.cell.setup import Setup
from flray.cli.check import how_it_was_read
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.models.network import CPU
from flray.tracking import model_files
from flray.tracking.store import quiet_mlflow
from tests.local import SMALL, Run, pretending, simulation_of

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=400)


class Net(nn.Module):
    def __init__(self, *layers, before=lambda x: x, after=lambda logits, x: logits):
        super().__init__()
        self.f, self.before, self.after = nn.Sequential(*layers), before, after

    def forward(self, x):
        return self.after(self.f(self.before(x)), x)


def cell_of(build, **values):
    class Mine(flray.Model):
        def build(self, data):
            return build()

    return prepare(load_job(SMALL | {"model": Mine()} | values)).cells[0]


def setup_for(cell):
    return Setup.of(cell.config, cell.dataset)


def trained(cell, workers=1):
    simulation = simulation_of(setup_for(cell), workers=pretending(workers))
    return Run([progress.record for progress in simulation.run()], simulation)


def npz(folder, x, **parameters):
    np.savez(folder / "data.npz", x=x, y=Y)
    return {"name": "npz", "path": folder / "data.npz", **parameters}


def linear(**options):
    return Net(nn.Flatten(), nn.Linear(64, 4), **options)


@pytest.mark.parametrize(
    "after",
    [
        lambda logits, x: (logits, x),
        lambda logits, x: [x.flatten(1), logits],
        lambda logits, x: {"features": logits * 2, "logits": logits},
        lambda logits, x: {"out": x, "pred": logits},
        lambda logits, x: (logits.sum(), logits),
        lambda logits, x: {"scores": logits, "features": x},
        lambda logits, x: SimpleNamespace(loss=None, logits=logits),
        lambda logits, x: namedtuple("Out", "main aux")(logits, logits * 2),
    ],
)
def test_an_output_that_holds_the_logits_trains_as_the_logits_do(after):
    attacked = {"attack": "lml", "clients": {"count": 4, "malicious": 0.25}}
    runs = [trained(cell_of(b, **attacked)) for b in (linear, lambda: linear(after=after))]
    assert runs[0].sha == runs[1].sha


def test_torchvisions_auxiliary_heads_train():
    data = {
        "name": "synthetic",
        "samples": 8,
        "test_samples": 4,
        "classes": 4,
        "shape": [3, 32, 32],
    }
    build = lambda: googlenet(num_classes=4, init_weights=False)  # noqa: E731
    assert trained(cell_of(build, data=data, clients={"count": 1}, rounds=1)).last("step_norm") > 0


@pytest.mark.parametrize("after", [lambda z, x: z, lambda z, x: z.squeeze(), lambda z, x: (x, z)])
def test_one_logit_for_two_classes_is_the_binary_cross_entropy(tmp_path, after):
    data = npz(tmp_path, RNG.normal(size=(400, 3)) + 3 * Y[:, None])
    cell = cell_of(
        lambda: Net(nn.Linear(3, 1), after=after), data=data, training={"batch_size": 50}
    )
    run, network = trained(cell), setup_for(cell).network()
    network.load(torch.tensor(run.model))
    x, y = cell.dataset.test(CPU)
    z = network.own.f(network.module[0](x)).squeeze()
    assert run.last("loss") == pytest.approx(binary_cross_entropy_with_logits(z, y.float()).item())


class SoftmaxOutsideTraining(nn.Module):
    def forward(self, z):
        return z if self.training else z.softmax(1)


@pytest.mark.parametrize(
    ("width", "last", "after"),
    [
        (2, nn.Softmax(1), lambda z, x: z),
        (2, nn.LogSoftmax(1), lambda z, x: z),
        (2, nn.Sigmoid(), lambda z, x: z),
        (2, SoftmaxOutsideTraining(), lambda z, x: z),
        (2, nn.Identity(), lambda z, x: {"out": z.softmax(-1) + 1e-9}),
        (2, nn.Identity(), lambda z, x: (z.exp() / z.exp().sum(1, keepdim=True), x)),
        (1, nn.Identity(), lambda z, x: z.sigmoid().clamp(1e-6, 1 - 1e-6).squeeze(1)),
        (1, nn.Sigmoid(), lambda p, x: torch.cat([1 - p, p], 1)),
    ],
)
def test_probabilities_train_as_their_logits_do(tmp_path, width, last, after):
    data = npz(tmp_path, RNG.normal(size=(400, 3)) + Y[:, None])
    plain = trained(cell_of(lambda: Net(nn.Linear(3, width)), data=data))
    found = trained(cell_of(lambda: Net(nn.Linear(3, width), last, after=after), data=data))
    np.testing.assert_allclose(found.model, plain.model, atol=1e-4)
    assert found.last("loss") == pytest.approx(plain.last("loss"), abs=1e-4)


def test_the_saved_model_of_a_softmax_returns_its_logarithm():
    cell = cell_of(lambda: linear(after=lambda z, x: z.softmax(1)))
    files = model_files.export(cell.config, cell.dataset, trained(cell).model)
    (saved,) = (content for name, content in files.items() if name.endswith(".pt2"))
    logits = torch.export.load(BytesIO(saved)).module()(torch.rand(3, 1, 8, 8))
    torch.testing.assert_close(logits.exp().sum(1), torch.ones(3))


@pytest.mark.parametrize(
    "after",
    [lambda z, x: z.softmax(0), lambda z, x: z.log_softmax(0), lambda z, x: z[:, :1].softmax(1)],
)
def test_a_softmax_that_is_not_over_the_classes_is_refused(tmp_path, after):
    with pytest.raises(InputError, match="model: ends in a .*Softmax that does not give"):
        cell_of(lambda: Net(nn.Linear(3, 2), after=after), data=npz(tmp_path, RNG.random((400, 3))))


def test_logits_that_only_look_like_probabilities_are_left_alone():
    def at_the_shares():
        nn.init.zeros_((net := linear()).f[1].weight)
        nn.init.constant_(net.f[1].bias, 0.25)
        return net

    for build in (at_the_shares, lambda: linear(after=lambda z, x: z * z.sigmoid())):
        cell = cell_of(build)
        network = Setup.of(cell.config, cell.dataset).network()
        x = cell.dataset.train(CPU).take(slice(4)).x
        assert torch.equal(network.module(x), network.own.forward(x))


def test_an_output_that_could_be_one_logit_or_two_is_refused(tmp_path):
    data = npz(tmp_path, RNG.random((400, 3)))
    with pytest.raises(InputError, match="a dict with the key `logits`"):
        cell_of(lambda: Net(nn.Linear(3, 2), after=lambda z, x: (z.norm(dim=1), z)), data=data)


def test_a_sparse_embedding_trains_as_a_dense_one_and_a_small_one_is_named(tmp_path):
    data = npz(tmp_path, TOKENS)
    sparse, dense = (
        trained(cell_of(lambda s=s: nn.EmbeddingBag(50, 2, sparse=s), data=data))
        for s in (True, False)
    )
    np.testing.assert_allclose(sparse.model, dense.model, atol=1e-6)
    with pytest.raises(InputError, match="index out of range"):
        cell_of(lambda: Net(nn.Embedding(5, 1), nn.Flatten(), nn.Linear(4, 2)), data=data)


def test_lazy_layers_are_built_from_the_seed():
    cell = cell_of(
        lambda: Net(nn.LazyConv2d(2, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(4))
    )
    assert trained(cell).sha == trained(cell, workers=3).sha


class KeepsEval(nn.Sequential):
    def train(self, mode=True):
        super().train(False)


@pytest.mark.parametrize(
    ("first", "travelling"),
    [
        (lambda: nn.BatchNorm2d(1).requires_grad_(False).eval(), 0),
        (
            lambda: (
                nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1), nn.Dropout())
                .requires_grad_(False)
                .eval()
            ),
            0,
        ),
        (lambda: nn.BatchNorm2d(1).eval(), 2),
        (lambda: KeepsEval(nn.BatchNorm2d(1, affine=False)), 0),
        (lambda: FrozenBatchNorm2d(1), 0),
    ],
)
def test_what_is_frozen_neither_moves_nor_travels(first, travelling):
    cell = cell_of(lambda: Net(first(), nn.Flatten(), nn.Linear(64, 4)))
    trainer = setup_for(cell).trainer()
    frozen = trainer.network.own.f[0]
    fixed = [t for t in (*frozen.parameters(), *frozen.buffers()) if not t.requires_grad]
    before = [tensor.clone() for tensor in fixed]
    trainer.fit(cell.dataset.train(CPU), np.arange(64), RNG)
    assert all(map(torch.equal, fixed, before))
    assert not any(
        layer.training
        for layer in frozen.modules()
        if "running_var" in layer._buffers and hasattr(layer, "momentum")
    )
    assert len(trainer.network.vector) == 65 * 4 + travelling


def test_a_pretrained_model_that_comes_in_eval_mode_still_trains_its_batchnorm():
    cell = cell_of(lambda: Net(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(64, 4)).eval())
    assert trained(cell).model[-2] > 0.1  # the running mean


@pytest.mark.parametrize("share", ["parameter", "memory"])
def test_tied_weights_stay_tied_and_travel_once(share):
    def build():
        net = Net(
            nn.Flatten(),
            nn.Linear(64, 64, False),
            nn.Tanh(),
            nn.Linear(64, 64, False),
            nn.Linear(64, 4),
        )
        net.f[3].weight = (
            net.f[1].weight if share == "parameter" else nn.Parameter(net.f[1].weight.data)
        )
        return net

    network = setup_for(cell_of(build)).network()
    assert network.own.f[3].weight is network.own.f[1].weight
    assert len(network.vector) == 64 * 64 + 65 * 4


def test_weights_that_share_memory_in_two_shapes_are_refused():
    def build():
        net = Net(nn.Flatten(), nn.Linear(64, 4), nn.Linear(4, 64), nn.Linear(64, 4))
        net.f[2].weight = nn.Parameter(net.f[1].weight.T)
        return net

    with pytest.raises(InputError, match="f.1.weight and f.2.weight share memory"):
        cell_of(build)


TOKENS = np.c_[RNG.integers(10, 50, (400, 3)), 3 + Y]


@pytest.mark.parametrize("x", [TOKENS, TOKENS.astype(float), TOKENS.astype(np.uint8)])
@pytest.mark.parametrize("before", [lambda x: x, lambda x: x.detach().to(torch.int64).clamp(0, 49)])
def test_ids_reach_an_embedding_unchanged(tmp_path, x, before):
    cell = cell_of(lambda: Net(nn.EmbeddingBag(50, 2), before=before), data=npz(tmp_path, x))
    module, (rows, _) = setup_for(cell).network().module, cell.dataset.test(CPU).take(slice(None))
    assert {tuple(row) for row in rows.tolist()} <= {tuple(row) for row in TOKENS.tolist()}
    torch.testing.assert_close(module(rows), module.f[0].weight[rows].mean(dim=1))


def test_whole_numbers_are_a_table_for_a_model_that_reads_no_ids(tmp_path):
    assert cell_of(lambda: nn.Linear(4, 2), data=npz(tmp_path, TOKENS)).dataset.reading == "table"


def test_ids_among_fractions_need_the_key_that_settles_it(tmp_path):
    def build():
        return Net(nn.EmbeddingBag(50, 2), before=lambda x: x[:, :4].long().clamp(0, 49))

    mixed = np.c_[TOKENS, RNG.random(400)]
    with pytest.raises(InputError, match="Set data.read_as to `values`"):
        cell_of(build, data=npz(tmp_path, mixed))
    assert cell_of(build, data=npz(tmp_path, mixed, read_as="values")).dataset.x_test.max() == 49


@pytest.mark.parametrize(
    "windows",
    [
        RNG.normal(size=(400, 6, 9)),
        RNG.random((400, 6, 9)),
        RNG.integers(200, size=(400, 6, 9)),
        RNG.normal(900, 50, (400, 6, 9)),
    ],
)
def test_only_images_get_a_channel_axis(tmp_path, windows):
    data = npz(tmp_path, windows)
    cell = cell_of(lambda: Net(nn.Conv1d(6, 1, 8), nn.Flatten()), data=data)
    assert np.isin(cell.dataset.x_train, windows.astype(np.float32)).all()
    assert how_it_was_read(cell) == (
        "Data: npz as values of 6 x 9 float32, unchanged; 2 classes (0, 1); 305 to train, "
        "16 held out, 79 to test."
    )
    if windows.max() < 256:
        cell = cell_of(lambda: Net(nn.Conv2d(1, 1, (6, 8)), nn.Flatten()), data=data)
        assert cell.dataset.shape.sample == (1, 6, 9)


@pytest.mark.parametrize("offset", [50.0, 1.7e12])
def test_a_saved_model_takes_raw_rows_and_is_accepted_back(tmp_path, offset):
    import mlflow.pytorch

    raw = np.c_[offset + 20 * Y + 10 * RNG.random(400), RNG.normal(size=400)]
    values = {"data": npz(tmp_path, raw), "rounds": 4}
    layers = lambda: (nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))  # noqa: E731
    cell = cell_of(lambda: Net(*layers(), after=lambda z, x: {"logits": z, "x": x}), **values)
    run = trained(cell)
    for name, content in model_files.export(cell.config, cell.dataset, run.model).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    def saved():
        with quiet_mlflow():
            return mlflow.pytorch.load_model(str(tmp_path / "model"))

    rows = torch.tensor(raw, dtype=torch.float64 if cell.dataset.shift else torch.float32)
    assert np.mean(saved()(rows).argmax(dim=1).numpy() == Y) > 0.95
    again = trained(cell_of(saved, **values, training={"lr": 1e-7, "batch_size": 50}))
    assert again.last("loss") == pytest.approx(run.last("loss"), rel=1e-2)
    assert again.last("step_norm") > 0


def test_a_state_dict_that_flray_saved_fits_the_users_module(tmp_path):
    def build():  # torch cannot export a branch on the data
        return Net(nn.Linear(4, 2), after=lambda z, x: z if x.sum() > -1e9 else -z)

    cell = cell_of(build, data=npz(tmp_path, TOKENS))
    weights = trained(cell).model
    files, module = model_files.export(cell.config, cell.dataset, weights), build()
    module.load_state_dict(load(files["model/state_dict.safetensors"]))
    assert module.f[0].bias.tolist() == weights[-2:].tolist()
