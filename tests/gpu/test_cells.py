"""Whole cells on a GPU follow those on the CPU. A new component is taken in unlisted."""

from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from flray import registry
from flray.clients.numerics import choose_gpu_kernels
from flray.simulation.worker import ClientWorker
from tests.data.samples import reviews, setup_for, speeches, table, tiny_model, trained

pytestmark = pytest.mark.filterwarnings("error:.*deterministic")
slow = pytest.mark.slow

CUDA = torch.device("cuda")
MODELS = Path(__file__).with_name("models.py")
IMAGES = {"name": "synthetic", "samples": 80, "test_samples": 20, "shape": [1, 12, 12]}
CELL = {
    "rounds": 2,
    "data": IMAGES,
    "model": f"{MODELS}:Convolved",
    "clients": {"count": 4, "attackers": 1},
    "training": {"lr": 0.05},
}
INVERSION = {"evaluation": {"inversion": {"rounds": [1], "iterations": 2, "views": 1}}}
SEARCH = {"name": "adaptive", "refinements": 0}

# Only what cannot run on its defaults is listed.
PARAMETERS = {
    "mix": {"of": ["alie", "badnets"]},
    "resnet18": {"width": 2},
    "central": {"noise": 0.01, "seed": 0, "accountant": "rdp"},
    "local": {"noise": 0.01, "seed": 0, "accountant": "rdp"},
    "paillier": {"bits": 1024},
}
READ_TEXT = {"bag", "transformers", "word_trigger"}
PACKAGES = {
    "transformers": ["transformers", "peft"],
    "timm": ["timm"],
    "ckks": ["tenseal"],
    "she": ["gmpy2"],
    "paillier": ["gmpy2"],
    "central": ["dp_accounting"],
    "local": ["dp_accounting"],
}
# These end as arrays and row numbers before any device is used.
WITHOUT_A_DEVICE = {"data", "partition", "speed", "graph"}
COMPONENTS = [
    (kind, name)
    for kind in registry.KINDS
    if kind not in WITHOUT_A_DEVICE
    for name in registry.built_ins(kind)
]


def cell_with(kind, name, folder):
    for package in PACKAGES.get(name, ()):
        if not find_spec(package):
            pytest.skip(f"needs {package}")
    spec, values = {"name": name} | PARAMETERS.get(name, {}), dict(CELL)
    if name in READ_TEXT:
        values |= {"data": reviews(folder, 80, max_tokens=12), "model": "bag"}
        values["attack"] = "word_trigger"
    elif name in ("lstm", "next_token"):
        values |= {"data": speeches(folder, 40), "model": "lstm", "attack": "word_trigger"}
    elif kind == "model":
        values["data"] = IMAGES | {"shape": [1, 28, 28]}
    if name == "transformers":
        spec |= {"id": tiny_model(folder / "model"), "lora": 2}
    if name == "timm":
        from tests.ecosystem.test_timm import saved

        saved(folder / "net")
        spec |= {"id": str(folder / "net"), "size": 32, "frozen": True}
    if name == "multilabel":
        x = np.random.default_rng(0).normal(size=(80, 4)).astype(np.float32)
        np.savez(folder / "flags.npz", x=x, y=1 * (x[:, :2] > 0))
        values |= {"data": {"name": "npz", "path": folder / "flags.npz"}, "model": "mlp"}
    if name == "gossip":
        values |= {"attack": SEARCH, "clients": {"count": 4, "attackers": 1}}
    if name == "mix":
        values["clients"] = {"count": 5, "attackers": 2}
    if kind in ("defense", "step"):  # a server is on the CPU, but an attacker simulates it
        values |= {"attack": SEARCH, "clients": {"count": 7, "attackers": 1}}
    places = {
        "step": {"defense": {"name": "median", "steps": [spec]}},
        "optimizer": {"server": {"optimizer": spec, "lr": 0.01}},
        "schedule": {"training": CELL["training"] | {"schedule": spec}},
    }
    return values | places.get(kind, {kind: spec})


def assert_follows_the_cpu(gpu, values):
    on_cpu, is_real = trained(**values), gpu is nullcontext
    with gpu():
        on_gpu = trained("cuda", **values)
    if is_real and "ckks" not in str(values):
        assert trained("cuda", **values).sha == on_gpu.sha
    first = on_cpu.simulation.federation.first_model
    error, step = (np.linalg.norm(other - on_cpu.model) for other in (on_gpu.model, first))
    assert error <= (0.02 if is_real else 1e-3) * step
    assert on_gpu.series("loss") == pytest.approx(on_cpu.series("loss"), rel=0.01)
    assert on_gpu.records[0]["metrics"].keys() == on_cpu.records[0]["metrics"].keys()


@pytest.mark.parametrize(
    ("kind", "name"),
    [pytest.param(*each, marks=() if each[0] == "attack" else slow) for each in COMPONENTS],
)
def test_every_component(gpu, kind, name, tmp_path):
    assert_follows_the_cpu(gpu, cell_with(kind, name, tmp_path))


@pytest.mark.parametrize(
    "use",
    [
        pytest.param({"attack": {"name": "a3fl", "passes": 2}}, id="a3fl", marks=slow),
        pytest.param({"attack": {"name": "alternating_min", "finish": 1}}, id="alternating_min"),
        pytest.param({"attack": "lml"}, id="lml", marks=slow),
        pytest.param(INVERSION, id="inversion", marks=slow),
    ],
)
@pytest.mark.parametrize("model", ["Recurrent", "Attending"])
def test_layers_with_kernels_of_their_own(gpu, model, use):
    assert_follows_the_cpu(gpu, CELL | {"model": f"{MODELS}:{model}", "rounds": 1} | use)


def assert_weights_stay_in_the_vector(gpu):
    """`flatten_parameters` must not move them, or the layer would never see another model."""
    setup, worker = setup_for(**CELL | {"model": f"{MODELS}:Recurrent"}), ClientWorker(CUDA)
    with gpu():
        worker.load(setup.config, setup.dataset, setup.split)
        network = worker._attackers._network
        network.module(torch.ones(2, *IMAGES["shape"], device=CUDA))
        network.load(torch.zeros_like(network.vector))
        assert not any(weights.any() for weights in network.trainable)


def test_a_recurrent_layers_weights_stay_in_the_vector(gpu):
    assert_weights_stay_in_the_vector(gpu)


@slow
def test_cudnn_is_off_only_for_recurrent_models():
    layer = torch.nn.LSTM(2, 2)
    exported = torch.export.export(layer, (torch.ones(3, 1, 2),)).module()
    for module, is_on in ((layer, False), (torch.nn.Conv1d(1, 1, 1), True), (exported, False)):
        choose_gpu_kernels(torch.nn.Sequential(module))
        assert torch.backends.cudnn.enabled == is_on


@slow
def test_a_table_and_its_scaling(gpu, tmp_path):
    values = {"data": table(tmp_path), "model": "mlp", "attack": "label_flip"}
    assert_follows_the_cpu(gpu, values | {"rounds": 2, "clients": {"attackers": 1}})


@slow
def test_a_frozen_recurrent_layer(gpu):
    assert_follows_the_cpu(gpu, CELL | {"model": {"name": f"{MODELS}:Recurrent", "frozen": True}})


@slow
@pytest.mark.parametrize("attack", ["adaptive", "neurotoxin"])
@pytest.mark.parametrize(
    ("kind", "name"), [c for c in COMPONENTS if c[0] in ("encryption", "privacy", "algorithm")]
)
def test_attacks_under_each_protection_and_algorithm(gpu, kind, name, attack, tmp_path):
    curious = {} if name in ("fedper", "fedbn") else INVERSION  # which needs the whole model
    assert_follows_the_cpu(gpu, cell_with(kind, name, tmp_path) | {"attack": attack} | curious)


OPTIONS = {
    "adam": {"training": {"optimizer": "adam", "lr": 0.01}},
    "augment": {"training": {"lr": 0.05, "augment": ["crop", "flip"], "weight_decay": 0.01}},
    "own-knowledge": {"attack": SEARCH | {"knowledge": "own"}, "defense": "median"},
    "lie": {"attack": SEARCH | {"lie": "cosine"}, "defense": "ppbrfl"},
    "two-servers": {"attack": SEARCH, "defense": "centered_clipping", "encryption": "two_server"},
    "compression": {"attack": SEARCH, "defense": "median", "compression": "quantize"},
    "saved-updates": {"tracking": {"save_updates": [1]}},
    "dense-lml": {"attack": "lml", "model": {"name": "mlp", "hidden": 8}},
}


@slow
@pytest.mark.parametrize("option", OPTIONS)
def test_options_with_code_of_their_own(gpu, option):
    assert_follows_the_cpu(gpu, CELL | {"clients": {"count": 6, "attackers": 2}} | OPTIONS[option])
