"""Each algorithm and server optimiser against its definition, worked out apart from flray."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from flray.models.network import CPU
from tests.local import EXAMPLES, PLUGINS, setup_of, simulate, simulation_of

LR = 0.05
PARTIAL = {"count": 4, "per_round": 3, "dropout": 0.2}


def quadratics(sizes, **values):
    """Client k minimises (k + 1) |w - (k, k^2)|^2 / 2."""
    return {
        "data": {"name": f"{PLUGINS}:Points", "sizes": sizes, "holdout": 0},
        "partition": f"{PLUGINS}:ByLabel",
        "model": f"{PLUGINS}:Quadratic",
        "clients": {"count": len(sizes)},
        "training": {"lr": LR, "momentum": 0, "batch_size": 2},
        "evaluation": {"every": 1000},
    } | values


def gradient(client, w):
    return (client + 1) * (w - [client, client**2])


def optimum(sizes):
    points = [[k, k**2] for k in range(len(sizes))]
    return np.average(points, axis=0, weights=np.multiply(sizes, range(1, len(sizes) + 1)))


def senders(run):
    return [[r["client"] for r in each["clients"] if "norm" in r] for each in run.records]


@pytest.mark.parametrize("model", ["mlp", f"{PLUGINS}:Normed"])
def test_fedprox_without_a_pull_is_local_sgd_to_the_bit(model):
    plain, none, some = (
        simulate(model=model, algorithm=algorithm).sha
        for algorithm in ("local_sgd", {"name": "fedprox", "mu": 0}, "fedprox")
    )
    assert plain == none != some


def test_fedprox_with_many_steps_finds_each_clients_proximal_point():
    training = {"lr": LR, "momentum": 0.5, "steps": 200}
    algorithm = {"name": "fedprox", "mu": 3}
    run = simulate(**quadratics([2] * 3, algorithm=algorithm, training=training, rounds=2))
    w = np.zeros(2)
    for _ in range(2):
        w = np.mean([((k + 1) * np.array([k, k**2]) + 3 * w) / (k + 4) for k in range(3)], axis=0)
    np.testing.assert_allclose(run.model, w, atol=1e-5)


@pytest.mark.parametrize("encryption", ["none", "she"])
@pytest.mark.parametrize("clients", [{"count": 4}, PARTIAL], ids=["all", "some"])
@pytest.mark.parametrize("sizes", [[10] * 4, [16, 2, 10, 5]], ids=["equal", "unequal"])
@pytest.mark.slow
def test_scaffold_reaches_the_optimum_beside_which_local_sgd_stalls(sizes, clients, encryption):
    values = quadratics(sizes, clients=clients, encryption=encryption, rounds=60)
    assert np.abs(simulate(**values, algorithm="scaffold").model - optimum(sizes)).max() < 1e-3
    assert np.abs(simulate(**values).model - optimum(sizes)).max() > 0.1


def test_scaffold_reaches_the_optimum_through_a_rule_and_after_a_skipped_round(tmp_path):
    (tmp_path / "late.py").write_text(
        "import flray\n"
        "class Late(flray.Selector):\n"
        "    def select(self, reports, context):\n"
        "        return [report.samples * (context.round != 1) for report in reports]\n"
    )
    sizes, idle = [16, 2, 10, 5], {"name": "clipping", "bound": 1e9}
    as_a_rule = {"name": "fedavg", "steps": [idle], "trust_counts": True}
    for defense in (f"{tmp_path}/late.py:Late", as_a_rule):
        values = quadratics(sizes, clients=PARTIAL, defense=defense, rounds=60)
        assert np.abs(simulate(**values, algorithm="scaffold").model - optimum(sizes)).max() < 1e-3


def test_scaffold_follows_the_papers_option_two():
    values = quadratics([6] * 4, algorithm="scaffold", clients=PARTIAL, rounds=6)
    values["training"] |= {"schedule": {"name": "step", "every": 2, "factor": 0.5}}
    run, w, c, own = simulate(**values), np.zeros(2), np.zeros(2), np.zeros((4, 2))
    for done, cohort in enumerate(senders(run)):
        lr, before, updates = LR * 0.5 ** (done // 2), own.copy(), []
        for k in cohort:
            local = w
            for _ in range(3):
                local = local - lr * (gradient(k, local) - own[k] + c)
            own[k] += -c - (local - w) / (3 * lr)
            updates.append(local - w)
        w, c = w + np.mean(updates, axis=0), c + (own - before).sum(axis=0) / 4
    assert len({len(cohort) for cohort in senders(run)}) > 1
    np.testing.assert_allclose(run.model, w, atol=1e-5)
    np.testing.assert_allclose(run.simulation.state.algorithm["control"], c, atol=1e-4)


@pytest.mark.parametrize(
    "defense",
    ["median", "multi_krum", "fedequal", "fltrust", {"name": "fedavg", "steps": "clipping"}],
    ids=str,
)
def test_scaffolds_control_lets_no_more_of_an_attack_through_than_the_defence(defense):
    values = {"algorithm": "scaffold", "defense": defense, "partition": "dirichlet"}
    values["clients"] = {"count": 8, "malicious": 0.25}
    large, huge = (simulate(**values, attack={"name": "gaussian", "std": s}) for s in (1e3, 1e9))
    np.testing.assert_allclose(huge.model, large.model, atol=1e-4)
    assert huge.last("algorithm/control_norm") < 10


@pytest.mark.parametrize("beta", [0, 0.8])
def test_dsgd_keeps_each_clients_momentum_while_it_is_absent(beta):
    algorithm = {"name": "dsgd", "beta": beta}
    values = quadratics([4] * 4, algorithm=algorithm, clients=PARTIAL, rounds=8)
    values["training"] |= {"weight_decay": 0.1}
    run, w, momenta = simulate(**values), np.zeros(2), np.zeros((4, 2))
    for cohort in senders(run):
        for k in cohort:
            momenta[k] = beta * momenta[k] + (1 - beta) * (gradient(k, w) + 0.1 * w)
        w = w - LR * momenta[cohort].sum(axis=0) / max(len(cohort), 1)
    np.testing.assert_allclose(run.model, w, atol=1e-5)


def test_dsgd_on_all_the_data_is_torchs_sgd_with_momentum():
    values = {"algorithm": "dsgd", "training": {"lr": 0.5, "batch_size": 400}, "rounds": 5}
    setup = setup_of(**values)
    module = deepcopy(setup.network().module)
    x, y = setup.dataset.train(CPU).take(torch.tensor(setup.split.rows))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5 * 0.1, momentum=0.9)
    for _ in range(5):
        optimizer.zero_grad()
        cross_entropy(module(x), y).backward()
        optimizer.step()
    expected = parameters_to_vector(module.parameters()).detach()
    np.testing.assert_allclose(simulate(**values).model, expected, atol=1e-6)


def test_the_example_fednova_removes_the_say_of_more_steps():
    sizes, training = [16, 2, 4], {"lr": 0.002, "batch_size": 2}
    values = quadratics(sizes, training=training | {"momentum": 0}, rounds=30, server={"lr": 30})
    nova = simulate(**values, algorithm=f"{EXAMPLES}/my_algorithm.py:FedNova")
    assert np.abs(nova.model - optimum(sizes)).max() < 0.02
    assert np.abs(simulate(**values).model - optimum(sizes)).max() > 0.5


ONE_STEP = quadratics([2] * 4, rounds=7)


def mean_update(w):
    return -LR * np.mean([gradient(k, w) for k in range(4)], axis=0)


@pytest.mark.parametrize(
    ("optimizer", "peer", "options"),
    [
        ("sgd", torch.optim.SGD, {}),
        ({"name": "momentum", "beta": 0.7}, torch.optim.SGD, {"momentum": 0.7}),
        ("adagrad", torch.optim.Adagrad, {"eps": 1e-3}),
        (f"{EXAMPLES}/my_optimizer.py:Nesterov", torch.optim.SGD, {"momentum": 0.5, "nesterov": 1}),
    ],
    ids=range(4),
)
def test_a_server_optimiser_is_torchs_on_the_negated_update(optimizer, peer, options):
    run = simulate(**ONE_STEP, server={"optimizer": optimizer, "lr": 0.6, "weight_decay": 0.02})
    w = torch.zeros(2, dtype=torch.float64)
    theirs = peer([w], lr=0.6, weight_decay=0.02, **options)
    for _ in range(7):
        w.grad = -torch.from_numpy(mean_update(w.numpy()))
        theirs.step()
    np.testing.assert_allclose(run.model, w, atol=1e-5)


@pytest.mark.parametrize("name", ["adam", "yogi"])
def test_adam_and_yogi_are_those_of_reddi_et_al(name):
    optimizer = {"name": name, "beta1": 0.6, "beta2": 0.5, "tau": 0.01}
    run = simulate(**ONE_STEP, server={"optimizer": optimizer, "lr": 0.7})
    w, m, v = np.zeros((3, 2))
    for _ in range(7):
        delta = mean_update(w)
        m = 0.6 * m + 0.4 * delta
        v = v + 0.5 * (delta**2 - v if name == "adam" else delta**2 * np.sign(delta**2 - v))
        w = w + 0.7 * m / (np.sqrt(v) + 0.01)
    np.testing.assert_allclose(run.model, w, atol=1e-5)


def test_one_huge_update_leaves_adams_state_finite():
    attack, clients = {"name": "sign_flip", "scale": 1e30}, {"count": 4, "malicious": 0.25}
    run = simulate(attack=attack, clients=clients, server={"optimizer": "adam", "lr": 0.01})
    assert run.simulation.state.optimizer["v"].isfinite().all()


def test_buffers_bypass_the_server_optimiser():
    values = {"model": f"{PLUGINS}:Normed", "rounds": 1}
    plain = simulate(**values)
    adam = simulate(**values, server={"optimizer": "adam", "lr": 0.3, "weight_decay": 0.1})
    split = plain.simulation.federation.server.layout.parameters
    np.testing.assert_array_equal(adam.model[split:], plain.model[split:])
    assert np.abs(adam.model - plain.model)[:split].max() > 0.1


def test_a_skipped_round_leaves_the_model_and_the_optimiser_alone():
    server, clients = {"optimizer": "momentum", "weight_decay": 0.1}, {"count": 6, "dropout": 0.2}
    simulation = simulation_of(setup_of(server=server, defense="krum", clients=clients, rounds=8))
    before, unchanged, skipped = None, [], []
    for record, _ in simulation.run():
        velocity = simulation.state.optimizer.get("velocity", torch.zeros(0))
        after = (simulation.state.model.tobytes(), velocity.numpy().tobytes())
        unchanged.append(after == before)
        skipped.append(bool(record["metrics"]["skipped"]))
        before = after
    assert unchanged[1:] == skipped[1:]
    assert 0 < sum(skipped[1:]) < 7
