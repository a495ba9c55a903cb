import numpy as np
import pytest

from flray import registry
from flray.config.job import load_job
from flray.defenses.base import MatrixRule
from flray.defenses.steps.base import MatrixStep
from flray.errors import InputError
from tests.local import EXAMPLES, PLUGINS, SMALL, simulate

ATTACKED = {"clients": {"count": 13, "attackers": 2, "dropout": 0.1}, "attack": "alie"}
RULES = [
    name
    for name, rule in registry.built_ins("defense").items()
    if issubclass(rule, MatrixRule) and rule.works_on_matrix and not rule.ranks_coordinates
]
STEPS = [name for name, step in registry.built_ins("step").items() if issubclass(step, MatrixStep)]
CHAINS = [{"name": "geometric_median", "steps": [step]} for step in STEPS]
CHAINS += [{"name": rule, "steps": ["nnm"]} for rule in ("krum", "flame", "centered_clipping")]


def config_of(**values):
    return load_job(SMALL | values).variants[0].config


def statuses(run):
    return [[row["status"] for row in record["clients"]] for record in run.records]


def assert_as_in_plaintext(**values):
    plain, shared = simulate(**values), simulate(**values, encryption="two_server")
    assert statuses(shared) == statuses(plain)
    assert np.abs(shared.model - plain.model).max() < 1e-5
    assert not any(shared.series("clipped_values")) and not all(shared.series("skipped"))
    return plain, shared


def test_the_rules_on_inner_products_are_these_at_least():
    named = "krum multi_krum geometric_median norm_clip fedequal centered_clipping fltrust flame"
    assert set(named.split()) <= set(RULES)


@pytest.mark.parametrize("defense", [*RULES, "ppbrfl", *CHAINS], ids=str)
def test_the_same_clients_are_chosen_and_the_model_is_within_1e_5(defense):
    assert_as_in_plaintext(**ATTACKED, defense=defense, model=f"{PLUGINS}:Normed", rounds=2)


@pytest.mark.slow
@pytest.mark.parametrize("defense", [*RULES, CHAINS[-3]], ids=str)
def test_also_for_resnet18_and_its_buffers(defense):
    data = {"name": "synthetic", "samples": 72, "test_samples": 4, "classes": 4, "holdout": 12}
    clients, training = {"count": 5, "malicious": 0.2}, {"lr": 0.01}
    values = {"model": "resnet18", "data": data, "clients": clients, "training": training}
    plain, _ = assert_as_in_plaintext(**values, rounds=1, attack="sign_flip", defense=defense)
    federation = plain.simulation.federation
    assert (
        np.abs(plain.model - federation.first_model)[federation.server.layout.parameters :].max()
        > 0.01
    )


@pytest.mark.parametrize("defense", ["fedavg", "multi_krum"])
def test_scaffold_with_unequal_steps_follows_the_plain_run(defense):
    assert_as_in_plaintext(algorithm="scaffold", partition="dirichlet", defense=defense)


@pytest.mark.parametrize("attack", ["model_flip", "adaptive"])
def test_a_lie_gains_nothing(attack):
    values = {"clients": {"count": 15, "malicious": 0.2}, "defense": "ppbrfl", "rounds": 4}

    def run(lie, encryption):
        return simulate(**values, attack={"name": attack, "lie": lie}, encryption=encryption)

    liar = run(True, "two_server")
    assert liar.sha == run(False, "two_server").sha
    assert liar.last("attackers/claimed_cosine") != liar.last("attackers/cosine")
    assert run(True, "none").sha != run(False, "none").sha


def test_an_update_that_would_wrap_is_counted_and_rejected():
    attack = {"name": "sign_flip", "scale": 2.0**42}
    run = simulate(**ATTACKED | {"attack": attack}, defense="multi_krum", encryption="two_server")
    assert all(run.series("clipped_values")) and not any(run.series("attackers/accepted"))


@pytest.mark.parametrize("defense", ["krum", "ppbrfl"])
def test_a_round_that_nobody_joins_is_skipped(defense):
    run = simulate(clients={"count": 6, "dropout": 1}, defense=defense, encryption="two_server")
    assert all(run.series("skipped")) and not any(run.series("bytes/up"))


def test_bytes_are_counted_and_a_plain_mean_opens_no_products():
    krum, mean = (simulate(defense=d, encryption="two_server") for d in ("krum", "fedavg"))
    n, d = 6, len(krum.model)
    assert krum.last("bytes/up") == mean.last("bytes/up") == 2 * 8 * n * d
    assert mean.last("bytes/servers") == 2 * 8 * d
    triple, masked, products = n * d + n * n, n * d, n * n
    assert krum.last("bytes/servers") == 2 * 8 * (triple + masked + products + d)


def test_steps_that_the_precision_swallows_are_measured():
    assert simulate(encryption="two_server").last("rounding_error") < 1e-3
    tiny = simulate(encryption="two_server", training={"lr": 1e-7})
    assert tiny.last("rounding_error") > 0.5


@pytest.mark.parametrize(
    ("defense", "reader"),
    [
        *((name, name) for name in ("median", "trimmed_mean", "bulyan", "foolsgold", "signguard")),
        ({"name": "median", "steps": ["bucketing"]}, "median"),
        ({"name": "krum", "steps": [f"{EXAMPLES}/my_step.py:Smooth"]}, "Smooth"),
    ],
    ids=str,
)
def test_what_needs_coordinates_is_not_applicable(defense, reader):
    incompatibility = config_of(defense=defense, encryption="two_server").incompatibility()
    assert incompatibility.problem.startswith(f"{reader} reads the updates' coordinates")


def test_a_range_too_wide_for_the_precision_names_one_that_fits():
    with pytest.raises(InputError, match="encryption.range: .* Lower it to 16384"):
        config_of(encryption={"name": "two_server", "range": 1e5})
    assert config_of(encryption={"name": "two_server", "range": 16384})
