"""Attacks that search along a line, and attackers that need not train."""

from types import SimpleNamespace

import numpy as np
import pytest

from flray.adversary.simulated_server import SimulatedServer
from flray.attacks.alie import Alie
from flray.attacks.line import most_distant
from tests.local import PLUGINS, pretending, simulate

CLIENTS = {"count": 9, "attackers": 2, "dropout": 0.1}
STEPS = {"steps": [{"name": "clipping", "bound": 0.3}, "nnm"]}


def search(harm):
    tried = []

    def line(t):
        tried.append(t)
        return SimpleNamespace(distance=harm(t))

    return most_distant(line, mean_length=1), tried


def test_the_search_doubles_its_steps_and_then_shrinks_them():
    best, tried = search(lambda t: t if t < 60 else 0)
    assert tried[:6] == pytest.approx([0, 10, 30, 70, 62, 55.6])
    assert len(tried) == 20
    assert 58 < best < 60


def test_the_search_stays_put_where_it_gains_only_rounding_or_nothing_finite():
    assert search(lambda t: 1 + 1e-9 * (t > 0))[0] == 0
    assert search(lambda t: np.inf if t else 1)[0] == 0


@pytest.mark.parametrize("rule", ["trimmed_mean", "krum", "geometric_median"])
@pytest.mark.parametrize(("attack", "key"), [("alie", "z"), ("ipm", "epsilon")])
def test_a_searched_cell_is_the_same_on_the_general_path_and_on_more_workers(
    attack, key, rule, monkeypatch
):
    values = {"attack": {"name": attack, key: "Search"}, "defense": {"name": rule} | STEPS}
    values |= {"clients": CLIENTS, "algorithm": "dsgd", "training": {"lr": 1}}
    fast = simulate(**values)
    assert simulate(workers=pretending(3), **values).sha == fast.sha
    monkeypatch.setattr(SimulatedServer, "_basis", None)
    monkeypatch.setattr("flray.arithmetic.span.suits_a_span", lambda matrix: False)
    np.testing.assert_allclose(simulate(**values).model, fast.model, atol=1e-5)


def test_searched_alie_adds_to_gradients_and_moves_the_result_more_than_a_fixed_z():
    values = {"defense": "trimmed_mean", "clients": CLIENTS, "rounds": 1}
    searched, fixed, mean = (
        simulate(attack={"name": "alie", "z": z}, **values) for z in ("search", -0.5, 0)
    )
    assert searched.last("attack/z") < 0
    assert np.linalg.norm(searched.model - mean.model) > np.linalg.norm(fixed.model - mean.model)


class AlieThatTrains(Alie):
    """What lets its parent skip the training is not inherited."""


@pytest.mark.parametrize(
    ("values", "trains"),
    [
        ({}, False),
        ({"algorithm": "dsgd"}, False),
        ({"algorithm": "dsgd", "stop": 2}, True),
        ({"clients": {"count": 3, "attackers": 2}}, True),
        ({"model": f"{PLUGINS}:Normed"}, True),
    ],
)
def test_attackers_train_only_if_that_can_change_the_result(values, trains):
    values = {"clients": CLIENTS} | values
    stop = values.pop("stop", None)
    lazy, diligent = (simulate(attack=kind(stop=stop), **values) for kind in (Alie, AlieThatTrains))
    assert lazy.sha == diligent.sha
    assert diligent.series("attackers/loss")[0]
    assert bool(lazy.series("attackers/loss")[0]) == trains
