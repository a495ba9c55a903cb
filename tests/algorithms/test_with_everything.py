"""Every way to train, with workers, checkpoints, encryption, defences and attacks."""

import numpy as np
import pytest
import torch

from flray import registry
from flray.state import checkpoint
from tests.attacks.helpers import IMAGE_ATTACKS
from tests.local import (
    EXAMPLES,
    PLUGINS,
    WAYS_TO_TRAIN,
    pretending,
    setup_of,
    simulate,
    simulation_of,
)
from tests.personal.support import WAYS as PERSONAL

every_way = pytest.mark.parametrize("way", WAYS_TO_TRAIN.values(), ids=WAYS_TO_TRAIN)
every_algorithm = pytest.mark.parametrize("algorithm", registry.built_ins("algorithm"))
UNEVEN = {
    "clients": {"count": 9, "per_round": 6, "dropout": 0.2, "malicious": 0.2},
    "partition": "dirichlet",
    "rounds": 5,
}


def test_the_ways_cover_every_built_in():
    used = {
        c.name
        for way in (WAYS_TO_TRAIN | PERSONAL).values()
        for c in setup_of(**way).config.components()
    }
    for kind in ("algorithm", "optimizer", "schedule"):
        assert used >= registry.built_ins(kind).keys()


@every_way
@pytest.mark.parametrize("rest", [{}, {"attack": "label_flip", "defense": "fltrust"}], ids=str)
def test_neither_the_workers_nor_a_resume_change_a_bit(way, rest, checkpoint_every_round):
    setup = setup_of(**UNEVEN | rest | way)
    whole = list(simulation_of(setup).run())
    resumed = list(simulation_of(setup, workers=pretending(3)).run(whole[1].checkpoint))
    assert [each.checkpoint for each in resumed] == [each.checkpoint for each in whole[2:]]


@every_way
def test_it_changes_the_result_and_learns(way):
    values = {"data": "digits", "rounds": 12, "model": "mlp", "clients": {"count": 3}}
    run = simulate(**values | way)
    assert run.sha != simulate(**values).sha
    assert run.series("loss")[-1] < 0.99 * run.series("loss")[0]


@pytest.mark.parametrize("way", [k for k in WAYS_TO_TRAIN if k not in ("step", "top-k")])
@pytest.mark.slow
def test_under_she_it_is_the_same_within_rounding(way):
    values = UNEVEN | {"model": f"{PLUGINS}:Normed"} | WAYS_TO_TRAIN[way] | {"rounds": 3}
    if "client-adam" in way:  # its first step is the gradient's sign, which rounding can flip
        values["rounds"] = 1
    assert (
        np.abs(simulate(**values, encryption="she").model - simulate(**values).model).max() < 2e-4
    )


@pytest.mark.parametrize("algorithm", sorted(registry.built_ins("algorithm").keys() - PERSONAL))
@pytest.mark.parametrize("defense", registry.built_ins("defense"))
def test_it_works_with_every_defence(algorithm, defense):
    values = {"algorithm": algorithm, "server": {"optimizer": "yogi", "lr": 0.01}}
    # DeepSight takes clients with few classes for attackers, and may then keep nobody.
    partition = "iid" if defense == "deepsight" else "dirichlet"
    run = simulate(**values, defense=defense, clients={"count": 7}, partition=partition)
    assert np.isfinite(run.model).all()
    assert not any(run.series("skipped"))
    assert 0 < run.last("step_norm") < 10 * run.last("honest/norm")


@pytest.mark.parametrize("algorithm", ["scaffold", "dsgd"])
@pytest.mark.parametrize("attack", IMAGE_ATTACKS)
def test_it_works_with_every_attack(algorithm, attack):
    data = {"name": "synthetic", "samples": 200, "test_samples": 50, "shape": [1, 12, 12]}
    values = {"data": data, "clients": {"count": 5, "malicious": 0.2}, "rounds": 2}
    run = simulate(**values, algorithm=algorithm, attack=attack, defense="median")
    assert run.series("clients/non_finite") == [0, 0]


@every_algorithm
@pytest.mark.parametrize("attack", [{"name": "label_flip", "poison": 0}, f"{PLUGINS}:Foretells"])
def test_an_attacker_that_does_no_harm_trains_as_an_honest_client(algorithm, attack):
    # One batch holds all of a client's samples, so the order in which it draws them is no matter.
    values = UNEVEN | {"algorithm": algorithm, "training": {"batch_size": 400, "lr": 0.2}}
    values["training"] |= {} if algorithm == "dsgd" else {"steps": 3}
    attacked = simulate(**values, attack=attack)
    assert sum(attacked.series("attackers/present")) > 2
    np.testing.assert_allclose(attacked.model, simulate(**values).model, atol=1e-6)


def test_an_attack_crafts_from_what_the_honest_clients_send():
    clients = {"count": 4, "malicious": 0.25}
    values = {"algorithm": f"{EXAMPLES}/my_algorithm.py:TopK", "clients": clients, "rounds": 1}
    run = simulate(**values, attack="mimic")
    moved = run.model != run.simulation.federation.first_model
    assert 0.1 <= moved.mean() <= 0.3


def test_an_attacks_hook_on_the_gradient_comes_after_the_algorithms():
    values = {"algorithm": "scaffold", "clients": {"count": 2, "malicious": 1.0}, "rounds": 1}
    attack = {"name": "neurotoxin", "mask": 0.5, "mask_by": "step", "size": 2}
    first, second = (simulate(**values | {"rounds": n}, attack=attack) for n in (1, 2))
    masked = first.simulation.state.attack["masked"]
    np.testing.assert_array_equal(second.model[masked], first.model[masked])
    assert (second.model != first.model).any()


@pytest.mark.parametrize("algorithm", ["scaffold", "dsgd"])
def test_state_is_held_only_for_clients_that_have_taken_part(algorithm):
    run = simulate(algorithm=algorithm, clients={"count": 100, "per_round": 4, "dropout": 0.3})
    sent = {row["client"] for each in run.records for row in each["clients"] if "norm" in row}
    assert run.simulation.state.clients.keys() == sent
    assert not simulate(algorithm="fedprox").simulation.state.clients


def test_a_round_that_overflows_does_not_spoil_a_clients_state(tmp_path):
    (tmp_path / "once.py").write_text(
        "import flray\n"
        "class Overflows(flray.Attack):\n"
        "    def adjust_gradient(self, gradient, context):\n"
        "        return gradient / 0\n"
    )
    attack = {"name": f"{tmp_path}/once.py:Overflows", "start": 2, "stop": 2}
    run = simulate(algorithm="dsgd", attack=attack, clients={"count": 4, "malicious": 0.25})
    assert run.series("clients/non_finite") == [0, 1, 0]


def test_a_run_never_writes_to_its_config():
    defense = {"name": "foolsgold", "steps": [f"{EXAMPLES}/my_step.py:Smooth"]}
    values = {"algorithm": "scaffold", "server": {"optimizer": "momentum"}, "attack": "mimic"}
    simulation = simulation_of(setup_of(**UNEVEN, **values, defense=defense))
    *_, (_, content) = simulation.run()
    assert not any(each.state for each in simulation.federation.setup.config.components())
    stored = checkpoint.loads(content)
    assert all(stored[key] for key in ("algorithm", "optimizer", "attack", "defense"))
    assert torch.is_tensor(next(iter(stored["steps"][0].values())))
