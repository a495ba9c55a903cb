"""An attack's tries share what the honest rows give, and each is still the try on its own."""

from dataclasses import replace

import pytest
import torch

import flray
from flray.adversary.coalition import Coalition
from flray.arithmetic import kernels
from flray.arithmetic.partly_fixed import PartlyFixed
from flray.arithmetic.span import Span
from flray.attacks.line import simulated_line
from flray.defenses import alignins, fldetector, lasa, signguard
from flray.defenses.base import Rule
from flray.server.holdout import ServerHoldout
from tests.local import EXAMPLES, pretending, simulate
from tests.spies import spy

CLIENTS = {"count": 9, "attackers": 2}
STEPS = {"steps": [{"name": "clipping", "bound": 0.3}, "nnm"]}
ALONE = "fedavg median multi_krum centered_clipping fltrust foolsgold lasa alignins signguard flame"
DEFENSES = {
    **{name: name for name in ALONE.split()},
    **{f"nnm+{n}": {"name": n} | STEPS for n in ("trimmed_mean", "krum", "geometric_median")},
    "nnm+lasa": {"name": "lasa", "steps": ["nnm"]},
    "dnc": {"name": "dnc", "coordinates": 100, "iterations": 2},
    "a run of signs": {"name": "signguard", "sample": "contiguous"},
    "fldetector": {"name": "fldetector", "window": 1, "start": 1, "verdict": "each_round"},
    "bucketing": {"name": "median", "steps": ["bucketing", {"name": "clipping", "noise": 0.01}]},
    "plugin step": {"name": "median", "steps": ["nnm", f"{EXAMPLES}/my_step.py:Smooth"]},
}


def on_its_own(fork):
    """A simulated server that keeps nothing, and has all the updates in one matrix."""
    plain = replace(fork)
    vars(plain)["_basis"] = None
    return plain


def check_within_rounding(found, wanted):
    close = {"rtol": 1e-4, "atol": 1e-5 * float(wanted.update.abs().max())}
    for name in ("update", "distance", "progress"):
        torch.testing.assert_close(getattr(found, name), getattr(wanted, name), **close)
    torch.testing.assert_close(found.weights, wanted.weights, rtol=1e-3, atol=1e-6)


class ComparesTries(flray.Attack):
    needs_honest = True
    trains = False

    def craft(self, updates, context):
        honest, plain = context.honest, on_its_own(context.fork())
        origin, direction = honest.mean(dim=0), -honest.std(dim=0)
        fast = context.line(origin, direction)
        general = simulated_line(plain.simulate, honest, origin, direction)
        for t in (0.1, 1.5, -4, 1e4, 1e35, 1e42):
            check_within_rounding(fast(t), general(t))
        apart = torch.stack([origin + direction, -3 * origin])
        tied, broken = (
            0.01 * direction.sign() * origin.sign(),
            apart * torch.tensor([[1], [torch.nan]]),
        )
        for sent in (apart, honest[2], tied, 0 * origin, broken):
            torch.testing.assert_close(context.simulate(sent), plain.simulate(sent), rtol=0, atol=0)
        assert torch.equal(context.fork().step(apart).model, plain.step(apart).model)
        context.log("compared", 1)
        return origin + direction


@pytest.mark.parametrize("defense", DEFENSES.values(), ids=DEFENSES)
def test_a_try_that_shares_work_is_the_try_on_its_own(defense, monkeypatch):
    monkeypatch.setattr(kernels, "WORTH_COMPILING", 64)
    calls, rounds = spy(monkeypatch, Rule, "apply_to_matrix"), 3 if "window" in defense else 2
    run = simulate(attack=ComparesTries(), defense=defense, clients=CLIENTS, rounds=rounds)
    assert run.series("attack/compared") == [1] * rounds
    # Four tries on the line stay far from float32's limit, and six others are finite.
    kinds = [type(updates) for _, updates, _ in calls]
    wanted = (0, 0) if defense == "fedavg" else (4 * rounds, 6 * rounds)  # it reads no updates
    assert (kinds.count(Span), kinds.count(PartlyFixed)) == wanted


def test_every_try_meets_the_same_augmented_holdout():
    values = {"data": {"name": "digits", "holdout": 50}, "training": {"augment": ["crop"]}}
    run = simulate(attack=ComparesTries(), defense="fltrust", clients=CLIENTS, rounds=1, **values)
    assert run.last("attack/compared") == 1


class TriesInEveryWay(flray.Attack):
    """Three tries on a line, three others, and three steps of a fork."""

    needs_honest = True
    trains = False

    def craft(self, updates, context):
        mean = context.honest.mean(dim=0)
        line = context.line(mean, -context.honest.std(dim=0))
        for t in (1, 2, 3):
            line(t), context.simulate(-t * mean), context.fork().step(t * mean)
        return mean


@pytest.mark.parametrize(
    ("defense", "owner", "name", "wanted"),
    [
        # The 7 honest rows once, one row in each of 9 tries, and the real server's 8 distinct rows.
        ("lasa", lasa, "_sparsified", 7 + 9 + 8),
        ("alignins", alignins, "_signs", 7 + 9 + 8),
        ("signguard", signguard, "_sign_counts", 7 + 9 + 8),
        ("fltrust", ServerHoldout, "train", 1 + 1),
        ("fldetector", fldetector.FlDetector, "_predictions", 1 + 1),
        ("krum", kernels, "gram", 1),
    ],
)
def test_what_all_tries_share_is_computed_once(defense, owner, name, wanted, monkeypatch):
    monkeypatch.setattr(kernels, "WORTH_COMPILING", 64)
    calls = spy(monkeypatch, owner, name)
    simulate(attack=TriesInEveryWay(), defense=defense, clients=CLIENTS, rounds=1)
    assert len(calls) == wanted


def test_the_tries_on_a_line_take_their_products_with_the_model_once(monkeypatch):
    calls = spy(monkeypatch, kernels, "dots")
    run = simulate(attack="adaptive", defense="alignins", clients=CLIENTS, rounds=1)
    model = torch.tensor(run.simulation.federation.first_model)
    # The simulated server's and the real one's.
    assert sum(len(rows) > 1 and torch.equal(vector, model) for rows, vector in calls) == 2


class TwoDiverge(flray.ClientAlgorithm):
    def train(self, context):
        update = super().train(context)
        return update * torch.nan if context.client in (3, 4) else update


@pytest.mark.parametrize("knowledge", ["all", "own"])
def test_an_honest_update_that_is_not_finite_reaches_no_attack(knowledge):
    attack, clients = {"name": "alie", "knowledge": knowledge}, {"count": 9, "attackers": [3, 5]}
    run = simulate(attack=attack, defense="median", clients=clients, algorithm=TwoDiverge())
    assert run.series("clients/non_finite") == [1, 1, 1]


def test_a_built_in_attack_reads_the_honest_updates_where_they_lie_with_the_same_bits(monkeypatch):
    copies = spy(monkeypatch, Coalition, "_gather")
    values = {"attack": "alie", "defense": "median", "clients": CLIENTS, "rounds": 1}
    together = simulate(**values)
    assert [len(places) for _, places, _ in copies] == [2]
    assert simulate(workers=pretending(3), **values).sha == together.sha
    assert [len(places) for _, places, _ in copies] == [2, 7, 2]


class Tidy(flray.Rule):
    needs_holdout = True

    def aggregate(self, updates, context):
        root, past = (
            context.holdout.train(context.rng),
            self.state.setdefault("past", torch.ones(1)),
        )
        noise = 0.01 * context.rng.spawn(1)[0].normal()
        result = updates.mean(dim=0) + root + (noise * past).item() * context.model
        self.leave(updates, root, past, context.model, context.samples)
        self.state["past"] = torch.full((1,), 2.0)
        return result

    def leave(self, *tensors):
        pass


class Messy(Tidy):
    def leave(self, *tensors):
        for tensor in tensors:
            tensor.fill_(7)


class SpoilsWhatItGets(flray.Attack):
    needs_honest = True

    def craft(self, updates, context):
        origin, direction = context.honest.mean(dim=0), -context.honest.std(dim=0)
        sent, line = origin + direction, context.line(origin, direction)
        for attempt in (lambda: line(1), lambda: context.simulate(sent)):
            wanted = (first := attempt()).update.clone()
            for tensor in (first.update, origin, direction, context.honest):
                tensor.fill_(7)
            assert torch.equal(attempt().update, wanted)
        context.log("compared", 1)
        return sent


def test_a_rule_that_writes_into_what_it_gets_spoils_no_later_try():
    tidy, messy = (
        simulate(attack="adaptive", defense=rule(), clients=CLIENTS) for rule in (Tidy, Messy)
    )
    assert tidy.sha == messy.sha


@pytest.mark.parametrize("defense", ["lasa", "krum", Messy()], ids=["lasa", "krum", "plugin"])
def test_an_attack_that_writes_into_what_it_gets_spoils_no_later_try(defense):
    run = simulate(attack=SpoilsWhatItGets(), defense=defense, clients=CLIENTS, rounds=1)
    assert run.last("attack/compared") == 1


@pytest.mark.parametrize("defense", ["lasa", "flame"])
def test_a_search_on_compiled_sums_has_the_same_bits_on_more_workers(defense):
    values = {"attack": "adaptive", "defense": defense, "clients": CLIENTS, "rounds": 2}
    one = simulate(model={"name": "mlp", "hidden": 400}, **values)
    assert len(one.model) >= kernels.WORTH_COMPILING
    three = simulate(model={"name": "mlp", "hidden": 400}, workers=pretending(3), **values)
    assert three.sha == one.sha
