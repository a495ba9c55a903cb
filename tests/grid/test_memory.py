"""`check` refuses what cannot run, by what each component says that it needs."""

import tracemalloc

import pytest

from flray import registry
from flray.actors.scaling import local_plan
from flray.component import Sizes
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.state.memory import bytes_in
from tests.local import SMALL, simulate

KINDS = ("defense", "step", "optimizer", "attack", "algorithm")
MANY = ["data.samples=200000", "clients.count=100000"]


def check(*overrides):
    grid = prepare(load_job(SMALL, overrides))
    return local_plan(grid.cells[0].config.resources, grid.demand)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in KINDS[:4]
        for name, each in registry.built_ins(kind).items()
        if kind != "attack" or each.needs_honest
    ],
)
def test_a_built_in_that_sees_a_round_states_its_own_memory(kind, name):
    stating = next(c for c in registry.built_ins(kind)[name].__mro__ if "memory_needed" in vars(c))
    assert not stating.__module__.endswith(("base", "component"))


ON_IMAGES = [(k, n) for k in KINDS for n in registry.built_ins(k) if n != "word_trigger"]


@pytest.mark.parametrize(("kind", "name"), ON_IMAGES)
def test_no_built_in_keeps_more_than_it_states(kind, name):
    key = {"step": "defense.steps", "optimizer": "server.optimizer"}.get(kind, kind)
    data = {"name": "synthetic", "samples": 200, "test_samples": 20, "shape": [1, 12, 12]}
    spec = {"name": name, "of": ["mimic", "neurotoxin"]} if name == "mix" else name
    run = simulate(**{key: spec}, data=data, clients={"count": 7, "malicious": 0.1}, rounds=2)
    config, state = run.simulation.federation.setup.config, run.simulation.state
    stated = sum(c.memory_needed(Sizes(7, run.model.nbytes, 7)).kept for c in config.components())
    assert bytes_in([getattr(state, "steps" if kind == "step" else kind)]) <= stated


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["training.lr=1e39"], "training.lr: .* float32 cannot hold"),
        (["model.hidden=7000000", "clients.count=300", "defense=median"], "a round's updates need"),
        (["training.lr=1e-60"], "float32 cannot hold"),
        (["server.weight_decay=1e39"], "float32 cannot hold"),
        (["algorithm={name: fedprox, mu: 1e39}"], "float32 cannot hold"),
        (["training.batch_size=1000000000000000000000"], "training.batch_size: should be less"),
        ([*MANY, "defense=krum"], "defense: krum needs 480.0 GB"),
        ([*MANY, "defense.steps=[nnm]"], "defense: nnm needs 480.0 GB"),
        ([*MANY, "attack=min_max", "clients.malicious=0.1"], "attack: min_max needs 480.0 GB"),
        (
            [
                *MANY,
                "clients.per_round=100",
                "rounds=5000",
                "model.hidden=20000",
                "defense=foolsgold",
            ],
            "defense: foolsgold keeps 552.0 GB of state",
        ),
        (
            [*MANY, "clients.per_round=100", "rounds=5000", "model.hidden=20000", "algorithm=dsgd"],
            "algorithm: dsgd keeps 552.0 GB",
        ),
        (
            [
                "data.samples=2",
                "data.test_samples=1",
                "data.classes=2000",
                "data.shape=[3,9000,9000]",
            ],
            "synthetic data takes 486",
        ),
        (
            [
                "data={name: synthetic, samples: 600000, classes: 2000, shape: [1, 1, 1]}",
                "clients.count=500000",
                "partition={name: label_quantity, labels: 1}",
            ],
            "500,000 clients x 2,000 classes is over the limit",
        ),
        ([f"training.{'a.' * 5000}a=1"], "at most 20 deep"),
    ],
)
def test_what_cannot_run_is_refused_in_little_memory(overrides, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            check(*overrides)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_the_plan_names_the_state():
    assert "keeps up to 0.4 MB of state" in check("algorithm=dsgd", "clients.count=100")
    assert "state" not in check()
