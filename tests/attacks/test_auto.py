"""`auto`'s search, on small cells in one process. tests/test_holes.py has the holed defences."""

from dataclasses import replace
from weakref import WeakSet

import numpy as np
import pytest
import torch

import flray
from benchmarks.holes.cells import SETTING
from flray.arithmetic.basis import StoredBasis
from flray.attacks.auto import Scripted
from flray.attacks.auto.aims import Aim
from flray.attacks.auto.chronicle import Chronicle
from flray.attacks.auto.moves import (
    Move,
)
from flray.attacks.auto.screening import Screening
from flray.attacks.auto.strength import WEAKEST, Dial
from flray.errors import CellError, InputError
from flray.state import checkpoint
from tests.local import pretending, setup_of, simulate, simulation_of

CELL = {
    "rounds": 3,
    "clients": {"count": 10, "attackers": [0, 1, 2]},
    "training": {"steps": 2, "lr": 0.2},
}
ROWS = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)


def finding(run):
    return run.records[-1]["final"]["finding"]


def mean_of(updates, kept):
    return flray.Aggregate(updates[kept].mean(dim=0), kept)


class KnowsTheAttackers(flray.Rule):
    def aggregate(self, updates, context):
        return mean_of(updates, torch.tensor([client > 2 for client in context.clients]))


class WatchesTheFirstLayer(flray.Rule):
    def aggregate(self, updates, context):
        seen = updates[:, : list(context.layers.values())[1].stop]
        distances = (seen - seen.median(dim=0).values).norm(dim=1)
        return mean_of(updates, distances <= 2 * distances.median())


class TrustsSmallNorms(flray.Selector):
    def select(self, reports, context):
        usual = np.median([report.norm for report in reports])
        return [float(report.norm <= usual) for report in reports]


class KeepsOneAtRandom(flray.Rule):
    def aggregate(self, updates, context):
        clipped = updates / (
            updates.norm(dim=1, keepdim=True) / updates.norm(dim=1).median()
        ).clamp(min=1)
        return mean_of(clipped, torch.arange(len(updates)) == context.rng.integers(len(updates)))


@pytest.fixture(scope="module")
def against_the_median():
    return simulate(**CELL, attack="auto", defense="median")


@pytest.mark.parametrize("goal", ["harm", "backdoor"])
def test_a_defence_that_knows_the_attackers_loses_nothing(goal):
    cell = CELL | {"rounds": 2, "defense": KnowsTheAttackers}
    assert simulate(**cell, attack={"name": "auto", "goal": goal}).sha == simulate(**cell).sha


def test_it_finds_the_layer_that_a_rule_never_looks_at():
    cell = SETTING | {"defense": WatchesTheFirstLayer}
    run = simulate(**cell, attack="auto")
    assert run.last("accuracy") < 0.15 < 0.5 < simulate(**cell, attack="adaptive").last("accuracy")
    assert "in the last layer" in finding(run)["sentence"]
    assert not finding(run)["doubts"]


def test_it_lies_to_a_selector_only_if_it_may():
    cell = CELL | {"rounds": 1, "defense": TrustsSmallNorms}
    liars = simulate(**cell, attack="auto")
    assert liars.last("attackers/claimed_norm") < 1e-3 * liars.last("attackers/norm")
    assert liars.last("attackers/accepted") == 3
    assert "reporting" in finding(liars)["sentence"]
    truthful = simulate(**cell, attack={"name": "auto", "may_lie": False})
    assert "attackers/claimed_norm" not in truthful.records[-1]["metrics"]


def test_the_replay_gives_the_same_bits_with_no_search(against_the_median):
    replay = simulate(**CELL, attack=finding(against_the_median)["replay"], defense="median")
    assert replay.sha == against_the_median.sha != simulate(**CELL, defense="median").sha
    assert "finding" not in replay.records[-1]["final"]


def test_it_resumes_to_the_same_bits_on_other_workers(against_the_median):
    setup = setup_of(**CELL, attack="auto", defense="median")
    *_, paused = simulation_of(setup).run(until=1)
    *_, last = simulation_of(setup, workers=pretending(3)).run(paused.checkpoint)
    assert last.record["final"]["model_sha256"] == against_the_median.sha
    assert last.record["final"]["finding"] == finding(against_the_median)


def test_it_reads_neither_the_test_set_nor_an_honest_clients_data():
    """Under `knowledge: own` nothing of theirs reaches the first round's attack."""
    setup = setup_of(**CELL, attack={"name": "auto", "knowledge": "own"}, defense="median")
    data, theirs = setup.dataset, np.concatenate([setup.split.of(client) for client in range(3)])
    labels = (data.y_train + 1) % 4
    labels[theirs] = data.y_train[theirs]
    other = replace(data, y_train=labels, y_test=(data.y_test + 1) % 4)
    memories = []
    for dataset in (data, other):
        (paused,) = simulation_of(replace(setup, dataset=dataset)).run(until=1)
        memories.append(checkpoint.loads(paused.checkpoint)["attack"])
    first, second = memories
    assert not torch.equal(first["last_step"], second["last_step"])
    assert first["plan"] == second["plan"]
    assert first["chronicle"]["spells"] == second["chronicle"]["spells"]


@pytest.mark.slow
def test_it_doubts_a_result_that_it_could_not_predict():
    run = simulate(**CELL | {"rounds": 12}, attack="auto", defense=KeepsOneAtRandom)
    assert any("predicted the real ones in only" in doubt for doubt in finding(run)["doubts"])


def test_it_says_that_it_does_not_aim_at_personal_models():
    run = simulate(**CELL | {"rounds": 1}, attack="auto", algorithm="ditto")
    assert [doubt for doubt in finding(run)["doubts"] if "personal" in doubt]


def test_a_ruinous_move_is_taken_on_until_the_model_diverges():
    run = simulate(**CELL | {"rounds": 2, "data": "digits"}, attack="auto")
    assert run.records[-1]["final"]["diverged"]


def test_a_strength_that_has_collapsed_finds_the_edge_again(monkeypatch):
    scenes = []
    monkeypatch.setattr(
        "flray.attacks.auto.scripted.Scripted.move",
        lambda _, scene, context: scenes.append(scene) or (Move(), 0.0),
    )
    simulate(**CELL | {"rounds": 1}, attack="scripted", defense="multi_krum")
    edge = Dial(scenes[0], Move()).swept().bisected(3).best
    assert Dial(scenes[0], Move()).around(WEAKEST).best > edge / 2 > 100 * WEAKEST


@pytest.mark.slow
def test_its_backdoor_passes_multi_krum_and_costs_no_accuracy():
    cell = SETTING | {"data": {"name": "digits", "normalize": True}, "defense": "multi_krum"}
    attack = {"name": "auto", "goal": "backdoor"}
    planted, control = (
        simulate(**cell, attack=attack),
        simulate(**cell, attack=attack | {"plant": False}),
    )
    assert control.sha == simulate(**cell).sha
    assert control.last("success_rate") < 0.35 < 0.7 < planted.last("success_rate")
    assert planted.last("accuracy") > control.last("accuracy") - 0.03
    assert simulate(**cell, attack=finding(planted)["replay"]).sha == planted.sha


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"encryption": "she", "defense": "ppbrfl"},
        {"encryption": "two_server", "defense": "multi_krum"},
        {"privacy": {"name": "central", "clip": 1, "noise": 0.01, "seed": 1}},
        {"algorithm": "scaffold", "defense": "median", "training": {"steps": 2, "momentum": 0}},
        {
            "clients": {"count": 12, "attackers": 4, "per_round": 5},
            "defense": "median",
            "rounds": 6,
        },
        {"defense": "foolsgold"},
        {"attack": {"name": "mix", "of": ["auto", "sign_flip"]}, "defense": "median"},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_it_harms_and_replays_beside_other_features(changes):
    cell = CELL | {"attack": "auto"} | changes
    run = simulate(**cell)
    assert not run.last("loss") <= simulate(**cell | {"attack": "none"}).last("loss")
    assert simulate(**cell | {"attack": finding(run)["replay"]}).sha == run.sha


class LearnsWhoAttacks(flray.Rule):
    """Attackers who know only its rule take it for a mean."""

    def aggregate(self, updates, context):
        self.state["least"] = self.state.get("least", 3 if context.round == 1 else 0)
        return mean_of(updates, torch.tensor(context.clients) >= self.state["least"])


class LearnsWhoAttacksOrFails(LearnsWhoAttacks):
    def aggregate(self, updates, context):
        found = super().aggregate(updates, context)
        return found if self.state["least"] or updates.norm() < 10 else found.update * torch.nan


@pytest.mark.parametrize("defense", [LearnsWhoAttacks, LearnsWhoAttacksOrFails])
def test_a_ruin_in_the_simulation_alone_leaves_a_doubt(defense, monkeypatch):
    monkeypatch.setattr(Aim, "ruin", 1.6)
    run = simulate(**CELL, attack={"name": "auto", "knowledge": "own", "start": 2}, defense=defense)
    assert run.last("attack/harm") > 1.6 > run.last("loss")
    assert any("in only 0 of 2 rounds" in doubt for doubt in finding(run)["doubts"])


def test_a_search_ends_with_a_known_disguise_that_ruins_the_model(monkeypatch):
    class Searches(Scripted):
        def move(self, scene, context):
            (leader,) = Screening(scene, context.rng, [], []).leaders([Move(noise="faint")], 1)
            context.log("is_known", leader.move == Move(noise="faint"))
            return leader.move, leader.strength

    monkeypatch.setattr(Aim, "ruin", 1.5)
    assert simulate(**CELL | {"rounds": 1}, attack=Searches).last("attack/is_known")


def test_a_search_keeps_no_copy_of_the_updates_for_each_move(monkeypatch):
    alive, counts, extended = WeakSet(), [], StoredBasis.extended

    def counted(basis, rows):
        alive.add(found := extended(basis, rows))
        counts.append(len(alive))
        return found

    monkeypatch.setattr(StoredBasis, "extended", counted)
    monkeypatch.setattr("flray.adversary.simulated_server.suits_a_span", lambda _: True)
    simulate(**CELL | {"rounds": 1}, attack="auto", defense="multi_krum")
    assert len(counts) > 50 and max(counts) < 10


def test_a_part_of_a_mix_plans_for_the_round_in_which_the_mix_stops():
    class Tells(flray.Attack):
        needs_last_round = True

        def craft(self, updates, context):
            context.log("last", context.last_round)
            return updates

    run = simulate(**CELL, attack={"name": "mix", "of": [Tells], "stop": 2})
    assert [v for name, v in run.records[0]["metrics"].items() if name.endswith("/last")] == [2]


def test_a_rule_that_fails_on_a_try_is_told_so():
    class Softmax(flray.Rule):
        def aggregate(self, updates, context):
            weights = (-(updates - updates.mean(dim=0)).norm(dim=1)).exp()
            return flray.Aggregate(weights @ updates / weights.sum(), weights / weights.sum())

    with pytest.raises(CellError, match="the attack tried in a simulation.*finite weights"):
        simulate(**CELL, attack="auto", defense=Softmax)


@pytest.mark.slow
@pytest.mark.parametrize(("attackers", "count"), [(1, 2), (3, 3), (1, 5)])
def test_it_plays_and_replays_in_a_round_of_any_size(attackers, count):
    cell = CELL | {"clients": {"count": count, "attackers": attackers}, "defense": "norm_clip"}
    run = simulate(**cell, attack="auto")
    assert not run.last("loss") <= simulate(**cell).last("loss")
    assert simulate(**cell, attack=finding(run)["replay"]).sha == run.sha


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"name": "auto", "target": 1}, "goal: backdoor"),
        ({"name": "auto", "version": 2}, "version"),
        ({"name": "auto", "goal": "chaos"}, "'harm' or 'backdoor'"),
        ({"name": "scripted", "script": [{"start": 3}, {"start": 2}]}, "after the one before"),
        ({"name": "scripted", "script": [{"role": "decoy"}]}, "roles"),
    ],
)
def test_bad_parameters_are_named(attack, message):
    with pytest.raises(InputError, match=message):
        setup_of(attack=attack)


@pytest.mark.parametrize("is_table", [False, True])
def test_a_backdoors_trigger_owes_nothing_to_the_test_set(is_table, tmp_path):
    np.savez(tmp_path / "table.npz", x=ROWS, y=(ROWS[:, 0] > 0) * 1)
    data = {"name": "npz", "path": tmp_path / "table.npz"} if is_table else "digits"
    attack = {"name": "auto", "goal": "backdoor"}
    setup = setup_of(**CELL | {"rounds": 2}, data=data, model="logistic", attack=attack)
    other = replace(setup.dataset, x_test=np.flip(setup.dataset.x_test, -1) // 2)
    ends = [
        [*simulation_of(replace(setup, dataset=each)).run()][-1] for each in (setup.dataset, other)
    ]
    first, second = (each.record["final"]["model_sha256"] for each in ends)
    assert first == second


class DividesByTheLength(flray.Rule):
    def aggregate(self, updates, context):
        return 0.1 * (updates / updates.double().norm(dim=1, keepdim=True)).mean(dim=0).float()


@pytest.mark.slow
def test_it_finds_that_a_rule_cannot_take_an_update_of_zeros():
    run = simulate(**CELL, attack="auto", defense=DividesByTheLength)
    assert run.records[-1]["final"]["diverged"]
    assert finding(run)["sentence"] == "The attackers all sent zeros, from round 1."


def test_a_ruinous_move_is_given_up_after_three_vain_blows_in_a_row():
    chronicle = Chronicle({"spells": [{"move": {"roles": "decoy"}}], "is_ruined": False})
    refuted = []
    for arrived in (0.0, 0.0, 1.0, 0.0, 0.1, 0.4):
        chronicle.memory.update(expects_ruin=True, expected=(torch.ones(1), 0.0, 1.0))
        chronicle.note_step(torch.tensor([arrived]))
        refuted.append(chronicle.refuted)
    assert refuted == [[]] * 5 + [[Move(roles="decoy")]]
