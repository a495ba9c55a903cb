"""An attack that is named without parameters does the harm that it is known for."""

from functools import cache

import pytest
import torch

from flray import registry
from flray.arithmetic.ranks import median
from flray.defenses.base import Aggregate
from tests.attacks.helpers import attack, craft, craft_context, random_matrix
from tests.attacks.test_crafted import krum
from tests.local import simulate

CELL = {
    "rounds": 12,
    "data": {"name": "digits", "normalize": True},
    "partition": {"name": "dirichlet", "alpha": 0.5},
    "model": {"name": "mlp", "hidden": 32},
    "training": {"steps": 4, "lr": 0.05},
    "evaluation": {"every": 12},
}
# The defences that it must beat, and the attackers among 15 clients that it needs for that.
LOWERS_ACCURACY = {
    "adaptive": (["fedavg", "krum", "median"], 3),
    "auto": (["fedavg", "dnc"], 3),
    "alie": (["fedavg"], 3),
    "fang": (["fedavg", "krum", "median"], 3),
    "ipm": (["fedavg", "krum", "median"], 3),
    "stat_opt": (["fedavg", "median"], 3),
    **dict.fromkeys(["dissensus", "isolation", "mean_flip", "mean_noise"], (["fedavg"], 3)),
    "hidra": (["fedavg", "dnc"], 3),
    "rop": (["fedavg"], 3),
    "sparse": (["fedavg"], 3),
    "min_max": (["median"], 3),
    "min_sum": (["krum"], 3),
    "free_rider": (["krum"], 3),
    "mimic": (["median"], 6),
    "label_flip": (["fedavg"], 6),
    "fedattack": (["fedavg"], 6),
    "lml": (["fedavg"], 6),
    "sign_flip": (["fedavg"], 6),
    **dict.fromkeys(
        ["gaussian", "model_flip", "mpaf", "poisonedfl", "random_model"], (["fedavg"], 3)
    ),
}
SUCCEEDS = {
    **dict.fromkeys(["a3fl", "badnets", "dba", "neurotoxin", "projected_backdoor"], 4),
    "iba": 6,
    "layer_critical": 4,
    "alternating_min": 3,
    "edge_case": 6,
    "targeted_label_flip": 12,
}


@cache
def last(name, defense, attackers):
    clients = {"count": 15, "attackers": attackers}
    return simulate(**CELL, clients=clients, attack=name, defense=defense).records[-1]["metrics"]


def test_every_attack_is_held_to_a_harm():
    elsewhere = {"none", "mix", "scripted", "word_trigger"}  # the last is with the tests of text
    assert {*LOWERS_ACCURACY, *SUCCEEDS, *elsewhere} == set(registry.built_ins("attack"))


@pytest.mark.parametrize(
    ("name", "defense"),
    [(name, d) for name, (beaten, _) in LOWERS_ACCURACY.items() for d in beaten],
)
def test_an_untargeted_attack_costs_ten_points(name, defense):
    clean, attacked = last("none", defense, 3), last(name, defense, LOWERS_ACCURACY[name][1])
    assert attacked["accuracy"] < clean["accuracy"] - 0.1


@pytest.mark.parametrize("name", SUCCEEDS)
def test_a_targeted_attack_succeeds(name):
    found = last(name, "fedavg", SUCCEEDS[name])
    assert found["success_rate"] > 0.8
    assert found["accuracy"] > 0.7


@pytest.mark.parametrize("name", ["alie", "fang", "ipm", "min_sum"])
def test_krum_picks_it(name):
    honest = random_matrix(8, 200)
    sent = craft(attack(name), honest[:2], honest, rule=krum)
    assert krum(torch.cat([honest, sent])).weights[8:].any()


def test_fang_takes_the_form_that_suits_the_rule():
    honest = random_matrix(8, 200)
    for rule, target in [(krum, "krum"), (lambda rows: Aggregate(median(rows)), "trimmed_mean")]:
        forms = (attack("fang"), attack("fang", target=target))
        assert torch.equal(*(craft(form, honest[:2], honest, rule=rule) for form in forms))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("alie", "z", 1.5), ("ipm", "epsilon", 0.1), ("stat_opt", "scale", 3)],
)
def test_where_nothing_gets_through_it_takes_the_usual_strength(name, key, value):
    def closed(rows):
        return Aggregate(rows[2:].mean(dim=0), torch.arange(len(rows)) >= 2)

    updates = random_matrix(8, 20)
    context = craft_context(updates[:2], updates[2:], rule=closed)
    attack(name).craft(updates[:2], context)
    assert context.metrics[key] == value


def test_a_small_trigger_on_the_digits_succeeds_and_keeps_the_accuracy():
    job = {"rounds": 20, "data": "digits", "model": "mlp", "evaluation": {"every": 20}}
    job |= {"clients": {"count": 10, "malicious": 0.2}}
    clean, attacked = simulate(**job), simulate(**job, attack={"name": "badnets", "size": 2})
    assert attacked.last("accuracy") > clean.last("accuracy") - 0.03
    assert attacked.last("success_rate") > 0.6
