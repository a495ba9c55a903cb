"""A mix runs each of its attacks as that would run alone."""

import json
from collections import Counter

import pytest
import torch
import yaml

import flray
from flray.attacks.threat import what_it_knows
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.config.json_schema import json_schema
from flray.data.dataset import DataShape, Unsuited
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.grid.warnings import warnings_for
from flray.service.bundle import CONFIG, Bundle
from tests.attacks.helpers import attack
from tests.attacks.watching import IMAGES, StandsStill, sent_in
from tests.local import SMALL, pretending, setup_of, simulate, simulation_of

ATTACKERS = [1, 2, 4, 5]
CELL = {"data": IMAGES, "clients": {"count": 9, "attackers": ATTACKERS}, "defense": "median"}
PARTS = [
    {"name": "alie", "z": 2},
    {"name": "mimic", "warmup": 1},
    {"name": "dba", "epochs": 3, "lr": 0.02, "scale": 2},
    {"name": "neurotoxin"},
    {"name": "fedattack"},
    {"name": "lml", "mode": "evidence"},
    {"name": "a3fl", "passes": 2},
    {"name": "alternating_min", "every": 1},
    {"name": "projected_backdoor"},
    {"name": "model_flip", "start": 2, "stop": 2},
    {"name": "min_max", "knowledge": "own"},
]
PLUGIN = """import flray

class Mine(flray.Attack):
    def craft(self, updates, context):
        return -2 * updates
"""


def mix(*parts, **keys):
    return {"name": "mix", "of": list(parts), **keys}


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part["name"])
def test_a_part_sends_what_it_would_alone(part):
    """Beside it runs an attack that is blind to the round, and no attack moves the model."""
    place = PARTS.index(part) % 2
    parts, own = [part, "sign_flip"][:: 1 - 2 * place], ATTACKERS[place::2]
    values = CELL | {"server": {"optimizer": StandsStill}}
    mixed = sent_in(setup_of(**values, attack=mix(*parts)))
    if attack(**part).needs_honest and "knowledge" not in part:  # the others are not honest
        parts[1 - place] = "free_rider"
        alone = sent_in(setup_of(**values, attack=mix(*parts)))
    else:
        clients = {"count": 9, "attackers": own}
        alone = sent_in(setup_of(**values | {"clients": clients}, attack=part))
    for ours, theirs in zip(mixed, alone, strict=True):
        assert all(torch.equal(ours[client][0], theirs[client][0]) for client in own)


@pytest.mark.parametrize("part", [*PARTS, {"name": "adaptive"}], ids=lambda part: part["name"])
def test_a_mix_of_one_is_that_attack(part):
    mixed, alone = simulate(**CELL, attack=mix(part)), simulate(**CELL, attack=part)
    assert mixed.sha == alone.sha
    assert mixed.series("success_rate") == alone.series("success_rate")


def test_a_part_knows_the_honest_clients_and_not_the_other_attackers():
    (sent,) = sent_in(
        setup_of(**CELL, rounds=1, attack=mix("gaussian", {"name": "ipm", "epsilon": 0.1}))
    )
    honest = torch.stack([row for client, (row, _) in sent.items() if client not in ATTACKERS])
    assert sent[1][0].std() > 100
    torch.testing.assert_close(sent[2][0], -0.1 * honest.mean(dim=0))


def test_a_simulation_includes_what_the_other_parts_send():
    class Foresees(flray.Attack):
        needs_honest = True

        def craft(self, updates, context):
            context.log("foreseen", context.simulate(updates).update.norm())
            trial = context.line(updates[0], updates[0])(0)
            context.log("error", trial.distance - (trial.update - context.honest.mean(0)).norm())
            return updates

    run = simulate(**CELL | {"defense": "fedavg"}, attack=mix(Foresees, "mpaf"), rounds=1)
    assert run.last("attack/Foresees/foreseen") == pytest.approx(run.last("step_norm"), rel=1e-4)
    assert abs(run.last("attack/Foresees/error")) < 1e-4 * run.last("step_norm")


def test_it_resumes_and_no_split_of_the_work_matters():
    parts = ["poisonedfl", {"name": "a3fl", "passes": 1}, "mimic", "alternating_min"]
    setup = setup_of(**CELL, attack=mix(*parts), rounds=4)
    whole = list(simulation_of(setup).run())
    resumed = list(simulation_of(setup, workers=pretending(3)).run(whole[1].checkpoint))
    assert resumed[-1].checkpoint == whole[-1].checkpoint
    assert resumed[-1].record["metrics"]["probe/a3fl"] == whole[-1].record["metrics"]["probe/a3fl"]


def test_one_object_listed_twice_has_two_states():
    twice = attack("mpaf")
    run = simulate(**CELL, attack=mix(twice, twice), rounds=1)
    first, second = (memory["base"] for memory in run.simulation.state.attack["parts"])
    assert not torch.equal(first, second)
    assert not twice.state


def test_the_attackers_of_a_resting_part_are_honest():
    parts = [{"name": "sign_flip", "stop": 2}, {"name": "gaussian", "start": 2}]
    run = simulate(**CELL, attack=mix(*parts, stop=3), rounds=4)
    assert run.series("attackers/present") == [2, 4, 2, 0]
    assert [row.get("part") for row in run.records[1]["clients"]][:6] == [None, 1, 2, None, 1, 2]


def test_only_the_parts_that_lie_do():
    def liars(spec):
        (sent,) = sent_in(setup_of(**CELL, attack=spec, rounds=1))
        return [client for client, (row, report) in sent.items() if report.norm < row.norm() / 2]

    assert liars(mix("gaussian", {"name": "gaussian", "lie": True})) == [2, 5]
    assert liars(mix("gaussian", "gaussian", lie=True)) == ATTACKERS


def test_shares_are_dealt_in_turn():
    dealt = attack("mix", of=["alie", "ipm", "mpaf"], shares=[4, 2, 1])
    seats = [dealt.seat(rank) for rank in range(70)]
    assert [place for place, _ in seats[:7]] == [0, 1, 2, 0, 0, 1, 0]
    assert Counter(place for place, _ in seats) == {0: 40, 1: 20, 2: 10}
    assert [rank for place, rank in seats if place == 1] == list(range(20))


def test_backdoors_are_scored_together_and_apart_also_on_the_clean_model():
    parts = [{"name": "badnets", "target": 0}, "alie", {"name": "badnets", "target": 3, "size": 2}]
    grid = prepare(load_job(SMALL | CELL | {"grid": {"attack": ["none", mix(*parts)]}}))
    assert [probe.title for probe in grid.cells[0].config.evaluation.probes] == ["mix"]
    run = simulate(**CELL, attack=mix(*parts))
    labels = run.simulation.federation.setup.dataset.y_test
    counts = [(labels != 0).sum(), (labels != 3).sum()]
    hits = counts[0] * run.last("probe/badnets") + counts[1] * run.last("probe/badnets-2")
    assert run.last("success_rate") == pytest.approx(hits / sum(counts))
    assert "success_rate" not in simulate(**CELL, attack=mix("alie", "ipm")).records[0]["metrics"]


def test_a_word_trigger_works_in_a_mix(tmp_path):
    rows = [f"{'good fine' if n % 2 else 'bad poor'} film {n},{n % 2}" for n in range(200)]
    (tmp_path / "texts.csv").write_text("\n".join(["text,y", *rows]))
    data = {"name": "csv", "path": str(tmp_path / "texts.csv"), "text": "text", "target": "y"}
    values = SMALL | CELL | {"data": data, "model": "bag", "attack": mix("word_trigger", "alie")}
    (cell,) = prepare(load_job(values)).cells
    setup = Setup.of(cell.config, cell.dataset)
    assert "success_rate" in next(simulation_of(setup).run()).record["metrics"]


def test_a_plugin_in_it_counts_in_the_identity_and_travels(tmp_path):
    job, ids = tmp_path / "job.yaml", []
    job.write_text(yaml.safe_dump(SMALL | CELL | {"attack": mix("alie", "mine.py:Mine")}))
    for code in (PLUGIN, PLUGIN.replace("-2", "-30")):
        (tmp_path / "mine.py").write_text(code)
        ids.append(prepare(load_job(job)).cells[0].id)
    assert ids[0] != ids[1]
    files = Bundle(load_job(job), upload_data=False).files
    sent = yaml.safe_load(files[CONFIG])["attack"]["of"][1]
    assert b"-30" in files[sent.removeprefix("../").removesuffix(":Mine")]


def test_its_spec_builds_it_again_and_the_schema_knows_it():
    built = attack("mix", of=["Label-Flip", {"name": "badnets", "size": 2}], shares=[2, 1])
    assert attack(**json.loads(json.dumps(built.spec()))).spec() == built.spec()
    forms = json_schema()["$defs"]["attack"]["anyOf"]
    (form,) = (each for each in forms if "of" in each.get("properties", ()))
    assert form["properties"]["of"]["items"] == {"$ref": "#/$defs/attack"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mix", "attack.of: is required"),
        (mix(), "must list 1 to 20 attacks"),
        (mix("alie", "badnet"), "attack.of: .*Did you mean 'badnets'"),
        (mix({"name": "alie", "zz": 1}), "attack.of.zz: unknown key"),
        (mix("alie", mix("ipm")), "another mix"),
        (mix("alie", "none"), "lower clients.malicious"),
        (mix("alie", "ipm", shares=[1]), "attack.shares: needs a number for each of the 2"),
        (mix("alie", "ipm", shares=[0.5, 0.5]), "attack.shares: .*integer"),
        (mix({"name": "badnets", "target": 12}), "attack.of: badnets's `target` is 12"),
    ],
)
def test_bad_input(spec, message):
    with pytest.raises(InputError, match=message):
        prepare(load_job(SMALL | CELL | {"attack": spec}))


def test_a_part_for_other_data_makes_it_not_applicable():
    with pytest.raises(Unsuited, match="badnets needs images"):
        attack("mix", of=["alie", "badnets"]).check(DataShape((5,), 3))


def test_a_part_that_nobody_runs_is_warned_of():
    parts = ["alie", {"name": "ipm", "start": 9}, "mpaf"]
    job = load_job(SMALL | {"clients": {"attackers": 2}, "attack": mix(*parts)})
    late, unmanned = warnings_for(job.variants[0].config, job)
    assert "ipm: `start` and `stop` leave it no round" in late
    assert "mpaf: it has 3 attacks, but only 2" in unmanned


def test_each_part_has_its_own_knowledge():
    first, second = what_it_knows(attack("mix", of=["alie", "mpaf"])).split(". ")
    assert "every honest update" in first
    assert second == "mpaf was allowed to know the global model and its attackers' data."
    assert "every honest" not in what_it_knows(attack("mix", of=["alie"], knowledge="own"))
