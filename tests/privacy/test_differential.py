import json
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from flray.cell.budget import budget_of
from flray.cell.cohort import Population
from flray.cli.check import check_job
from flray.config.job import load_job
from flray.errors import CellError, InputError
from flray.privacy.noise import Protection
from flray.privacy.secret import Secret
from flray.randomness import stream
from tests.local import PLUGINS, SMALL, setup_of, simulate, simulation_of

SHE = {"name": "she", "k0": 256, "k1": 80, "k2": 96}
SCHEMES = pytest.mark.parametrize("encryption", ["none", SHE, "two_server"], ids=str)
CENTRAL, LOCAL = (
    {"name": name, "clip": 0.5, "noise": 1.1, "seed": 0} for name in ("central", "local")
)
WIDE = {"name": "mlp", "hidden": 100}


def config_of(**values):
    return load_job(SMALL | values).variants[0].config


def opacus_epsilon(noise, rate, steps, delta=1e-5):
    """Its PRV accountant's own estimate: it returns that plus `eps_error`."""
    from opacus.accountants import PRVAccountant

    accountant = PRVAccountant()
    accountant.history = [(noise, rate, steps)]
    return accountant.get_epsilon(delta, eps_error=0.01) - 0.01


def gaussian_epsilon(noise, delta=1e-5):
    """Exact, by Balle and Wang 2018, theorem 8."""

    def excess(epsilon):
        near, far = (stats.norm.cdf(sign / (2 * noise) - epsilon * noise) for sign in (1, -1))
        return near - np.exp(epsilon) * far - delta

    return optimize.brentq(excess, 0, 100)


def step_of(run):
    return run.model.astype(float) - run.simulation.federation.first_model


@pytest.mark.parametrize(
    ("noise", "per_round", "rounds"), [(1.1, 10, 1000), (0.8, 5, 50), (4.0, 999, 10), (2, 100, 1)]
)
def test_central_epsilon_is_opacuss(noise, per_round, rounds):
    clients = {"count": 1000, "per_round": per_round}
    budget = budget_of(
        config_of(privacy=CENTRAL | {"noise": noise}, clients=clients, rounds=rounds)
    )
    expected = opacus_epsilon(noise, per_round / 1000, rounds)
    assert budget.spent(rounds)["epsilon"] == pytest.approx(expected, rel=0.01)


def test_local_epsilon_is_exact_for_twice_the_clip_and_the_busiest_client():
    clients = {"count": 8, "per_round": 3, "dropout": 0.2}
    run, rounds = simulate(privacy=LOCAL | {"noise": 6}, clients=clients, rounds=8), Counter()
    for record in run.records:
        rounds.update(row["client"] for row in record["clients"] if "norm" in row)
        expected = gaussian_epsilon(3 / max(rounds.values()) ** 0.5)
        assert record["metrics"]["epsilon"] == pytest.approx(expected, rel=1e-4)
    assert max(rounds.values()) < 8


@pytest.mark.parametrize("name", ["central", "local"])
def test_a_wanted_epsilon_is_spent_and_check_says_by_what_noise(name, tmp_path, capsys):
    values = {
        "privacy": {"name": name, "epsilon": 3, "seed": 1},
        "clients": {"count": 20, "per_round": 2},
    }
    run = simulate(**values)
    assert 2.99 < run.last("epsilon") <= 3
    noise = run.simulation.federation.budget.noise
    assert (
        simulate(**values | {"privacy": {"name": name, "noise": noise, "seed": 1}}).sha == run.sha
    )
    (job := tmp_path / "job.json").write_text(json.dumps(SMALL | values))
    check_job(job, [])
    assert f"noise {noise:g}: epsilon {run.last('epsilon'):.4g}" in capsys.readouterr().out


@SCHEMES
@pytest.mark.parametrize("dropout", [0, 1], ids=["full", "empty"])
def test_the_central_noise_has_its_deviation_whoever_comes(encryption, dropout):
    clients = {"count": 12, "per_round": 4, "dropout": dropout}
    values = {"clients": clients, "encryption": encryption, "model": WIDE, "rounds": 1, "seed": 2}
    noisy, clipped = (simulate(**values, privacy=CENTRAL | {"noise": z}) for z in (1.1, 0))
    assert noisy.last("honest/present") != 4 and not noisy.last("skipped")
    assert clipped.series("epsilon") == [None]
    noise = (step_of(noisy) - step_of(clipped)) / (1.1 * 0.5 / 4)
    assert noise.std() == pytest.approx(1, abs=0.03) and stats.kstest(noise, "norm").pvalue > 0.01


@pytest.mark.parametrize("algorithm", ["local_sgd", "dsgd"])
def test_each_client_adds_local_noise_of_its_own(algorithm):
    values = {"model": WIDE, "rounds": 1, "algorithm": algorithm}
    noisy, clipped = (simulate(**values, privacy=LOCAL | {"noise": z}) for z in (1.1, 0))
    noise = step_of(noisy) - step_of(clipped)
    assert noise.std() == pytest.approx(0.55 / 6**0.5, rel=0.03)
    assert noisy.last("honest/norm") == pytest.approx(0.55 * len(noise) ** 0.5, rel=0.03)


@SCHEMES
@pytest.mark.parametrize("attack", ["none", {"name": "sign_flip", "scale": 100}], ids=str)
def test_one_client_moves_the_sum_by_the_clip_unless_it_cannot_be_measured(encryption, attack):
    values = {"clients": {"count": 4, "attackers": [2]}, "model": f"{PLUGINS}:Normed", "rounds": 1}
    privacy = CENTRAL | {"clip": 0.05, "noise": 1e-3}
    setup, models = setup_of(**values, privacy=privacy, attack=attack, encryption=encryption), []
    for present in ([0, 1, 2, 3], [0, 1, 3]):
        simulation = simulation_of(setup)
        simulation.federation.population.sample = lambda _, present=present: present
        list(simulation.run())
        models.append(simulation.state.model.astype(float))
    moved = 4 * np.linalg.norm(models[0] - models[1])
    is_unmeasured = encryption == SHE and attack != "none"
    assert moved > 1 if is_unmeasured else moved == pytest.approx(0.05, rel=1e-3)


def test_a_clipped_update_is_never_over_the_bound():
    rng = np.random.default_rng(0)
    for size in (1e-3, 1, 1e3, 1e37) * 25:
        update = torch.from_numpy(rng.normal(0, size, 3)).float()
        Protection(1e-3, 0, Secret(0)).apply(update, rng)
        assert update.double().norm() <= 1e-3


def test_under_local_privacy_an_overflow_sends_noise_and_an_attacker_sends_none():
    update = torch.tensor([torch.nan, 1.0])
    assert Protection(1, 1, Secret(0)).apply(update, stream(0, ""))["overflowed"]
    assert update.tolist() == stream(0, "").standard_normal(2, np.float32).tolist()
    values = {"clients": {"count": 6, "attackers": 1}, "attack": "label_flip", "rounds": 1}
    private = simulate(**values, privacy=LOCAL | {"clip": 0.01}, defense="krum")
    assert private.last("attackers/norm") == pytest.approx(
        simulate(**values).last("attackers/norm")
    )


def test_central_cohorts_are_independent_draws():
    clients = config_of(clients={"count": 10, "per_round": 3}).clients
    cohorts = [Population(clients, 0, Secret(b"key")).sample(r) for r in range(1500)]
    taken = np.array([np.isin(range(10), cohort) for cohort in cohorts])
    assert np.abs(taken.mean(axis=0) - 0.3).max() < 0.04
    assert np.abs(np.corrcoef(taken.T) - np.eye(10)).max() < 0.08  # a fixed size gives -0.11
    assert taken.sum(axis=1).var() == pytest.approx(10 * 0.3 * 0.7, rel=0.1)


@pytest.mark.parametrize("privacy", [CENTRAL, LOCAL], ids=["central", "local"])
def test_sample_counts_weigh_nothing_and_variances_stay_positive(privacy):
    values = {"partition": "dirichlet", "model": f"{PLUGINS}:Normed"}
    run = simulate(**values, privacy=privacy | {"noise": 30})
    weights = [row["weight"] for row in run.records[-1]["clients"]]
    assert weights == pytest.approx([1 / 6] * 6)
    assert (run.model[-8:] > 0).all() and np.isfinite(run.last("loss"))


def test_under_central_privacy_an_optimiser_is_not_told_who_took_part(tmp_path):
    (plugin := tmp_path / "nosy.py").write_text(
        "import flray\n"
        "class Nosy(flray.ServerOptimizer):\n"
        "    def direction(self, gradient, context):\n"
        "        assert not (context.clients or len(context.weights) or len(context.steps))\n"
        "        return context.per_step()\n"
    )
    with pytest.raises(CellError, match="central privacy hides"):
        simulate(privacy=CENTRAL, server={"optimizer": f"{plugin}:Nosy"})


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"defense": "median"}, "median reads the updates"),
        ({"defense": "krum", "encryption": "two_server"}, "krum reads the updates"),
        ({"defense": "ppbrfl"}, "ppbrfl reads the reports"),
        ({"defense": {"name": "fedavg", "steps": ["nnm"]}}, "fedavg behind its steps"),
        ({"algorithm": "scaffold"}, "server half"),
        ({"clients": {"count": 6, "attackers": 1, "malicious_per_round": 1}}, "independently"),
        ({"clients": {"weights": "samples"}}, "by sample count"),
        ({"clients": {"attackers": 1, "attacker_data": "borrowed"}}, "borrow samples"),
        ({"privacy": LOCAL, "clients": {"attackers": 1, "attacker_data": "borrowed"}}, "borrow"),
        ({"encryption": {"name": "she", "range": 2}}, "would clip the noise"),
        ({"privacy": LOCAL, "clients": {"weights": "samples"}}, "by sample count"),
        ({"privacy": LOCAL, "algorithm": "scaffold"}, "sample count"),
    ],
    ids=str,
)
def test_what_voids_the_bound_is_refused(values, cause):
    problem = config_of(**{"privacy": CENTRAL} | values).incompatibility().problem
    assert cause in problem and "voids the bound" in problem


@pytest.mark.parametrize(
    ("privacy", "message"),
    [
        ("central", "needs `noise`"),
        (CENTRAL | {"epsilon": 1}, "Remove one"),
        (CENTRAL | {"delta": 1}, "privacy.delta"),
        (CENTRAL | {"clip": 0}, "privacy.clip"),
        (CENTRAL | {"noise": -1}, "privacy.noise"),
        ({"name": "local", "epsilon": 0.01, "delta": 1e-30}, "no noise reaches"),
        ({"name": "none", "noise": 1}, "unknown key"),
    ],
    ids=str,
)
def test_bad_settings_are_explained(privacy, message):
    with pytest.raises(InputError, match=message):
        config_of(privacy=privacy)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    with pytest.raises(InputError, match="pip install dp-accounting"):
        config_of(privacy=CENTRAL)


@pytest.mark.parametrize(
    ("privacy", "knowledge", "has_epsilon"),
    [(CENTRAL, "all", False), (CENTRAL, "own", True), (LOCAL, "all", True)],
)
def test_an_attack_that_can_copy_an_update_before_the_noise_leaves_no_epsilon(
    privacy, knowledge, has_epsilon
):
    attack = {"name": "mimic", "knowledge": knowledge}
    run = simulate(privacy=privacy, attack=attack, clients={"count": 6, "attackers": 2}, rounds=1)
    assert ("epsilon" in run.records[0]["metrics"]) == has_epsilon
