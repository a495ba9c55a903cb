"""Compression in whole cells."""

import numpy as np
import pytest
import safetensors.torch
import torch

import flray
from flray.clients.together import Together
from flray.config.job import load_job
from flray.grid.cells import prepare
from tests.local import EXAMPLES, PLUGINS, SMALL, pretending, setup_of, simulate, simulation_of
from tests.spies import spy

TOPK = {"name": "topk", "share": 0.05}
RANDOM_K = f"{EXAMPLES}/my_communication.py:RandomK"
ATTACKED = {"clients": {"count": 7, "attackers": 2}}
CENTRAL = {"name": "central", "clip": 0.05, "noise": 0.5, "seed": 0}


def received(round=1, **values):
    """The run, and what its defence got in this round."""
    run = simulate(**values, tracking={"save_updates": [round]})
    return run, safetensors.torch.load(run.records[round - 1]["updates"])


def assert_legal(compression, row):
    match compression:
        case "sign":
            assert len(row.abs().unique()) == 1
        case {"name": "quantize"}:
            assert len(row.unique()) <= 7
        case _:
            assert row.count_nonzero() <= np.ceil(0.05 * len(row))


@pytest.mark.parametrize("share", [1, 0.999999])  # the second goes through the code
@pytest.mark.parametrize("values", [{}, ATTACKED | {"attack": "sign_flip", "defense": "median"}])
def test_topk_of_all_values_changes_nothing(share, values):
    values = values | {"model": f"{PLUGINS}:Normed"}
    plain, coded = simulate(**values), simulate(**values, compression=TOPK | {"share": share})
    assert coded.sha == plain.sha and coded.series("bytes/up") == plain.series("bytes/up")
    assert bool(coded.simulation.state.errors) == (share < 1)


def test_topk_with_its_error_is_the_example_that_does_it_by_hand(monkeypatch):
    size = len(simulate(rounds=1).model)
    values = {"rounds": 5, "clients": {"count": 6, "per_round": 3}}
    by_hand = {"name": f"{EXAMPLES}/my_algorithm.py:TopK", "share": 20.5 / size}
    passes = spy(monkeypatch, Together, "train")
    coded = simulate(**values, compression={"name": "topk", "share": 19.5 / size})
    assert passes and coded.sha == simulate(**values, algorithm=by_hand).sha
    forgetful = {"name": "topk", "share": 19.5 / size, "error_feedback": False}
    without = simulate(**values, compression=forgetful)
    assert without.sha != coded.sha and not without.simulation.state.errors


def test_the_bytes_are_the_codes_and_the_buffers_of_those_who_sent():
    clients = {"count": 6, "dropout": 0.3}
    values = {"model": f"{PLUGINS}:Normed", "clients": clients}
    run, plain = simulate(**values, compression="sign"), simulate(**values)
    each = np.ceil((len(run.model) - 16) / 8) + 4 + 16 * 4
    assert run.series("bytes/up") == [each * count for count in run.series("honest/present")]
    assert min(run.series("honest/present")) < 6
    assert run.series("bytes/down") == plain.series("bytes/down")


@pytest.mark.parametrize("compression", [TOPK, "sign", {"name": "quantize", "bits": 3}], ids=str)
@pytest.mark.parametrize(
    "attack",
    ["label_flip", "alie", "random_model", {"name": "mix", "of": ["ipm", "sign_flip"]}],
    ids=str,
)
def test_the_defence_gets_only_what_the_code_holds(compression, attack):
    values = ATTACKED | {"attack": attack, "defense": "multi_krum", "rounds": 2}
    run, saved = received(2, **values, compression=compression)
    rows = run.records[1]["clients"]
    assert saved["malicious"].sum() == 2 and len({row["bytes_up"] for row in rows}) == 1
    for update, row in zip(saved["updates"], rows, strict=True):
        assert_legal(compression, update)
        assert row["norm"] == pytest.approx(float(update.norm()))
        cosine = torch.cosine_similarity(saved["model"] + update, saved["model"], dim=0)
        assert row["cosine"] == pytest.approx(float(cosine), abs=1e-6)


class Passes(flray.Attack):
    def craft(self, updates, context):
        return updates


class Doubles(flray.Compression):
    def encode(self, update, context):
        return [update.mul_(2)]

    def decode(self, code, context):
        return code[0]


@pytest.mark.parametrize("compression", [TOPK, RANDOM_K, Doubles], ids=str)
def test_attackers_that_craft_nothing_are_honest_clients(compression):
    values = ATTACKED | {"compression": compression, "defense": "median"}
    assert simulate(**values, attack=Passes).sha == simulate(**values).sha


def test_attackers_that_do_not_train_send_no_old_error():
    attack = {"name": "free_rider", "start": 2}
    _, saved = received(2, **ATTACKED, attack=attack, compression=TOPK)
    assert not saved["updates"][saved["malicious"]].any()


class Tries(flray.Attack):
    """Logs the step that each way to simulate the server expects."""

    needs_honest = True

    def craft(self, updates, context):
        origin = context.honest.mean(dim=0)
        direction = torch.linspace(-1, 1, len(origin)) * origin.abs().mean()
        fork, sent = context.fork(), origin + 3 * direction
        context.log("simulate", context.simulate(sent).update.norm())
        context.log("line", context.line(origin, direction)(3).update.norm())
        context.log("fork_line", fork.line(origin, direction)(3).update.norm())
        context.log("fork", (fork.step(sent).model - context.model).norm())
        return sent


@pytest.mark.parametrize("compression", [TOPK, "sign", RANDOM_K], ids=str)
@pytest.mark.parametrize("defense", ["fedavg", "geometric_median"])
def test_a_search_tries_what_will_arrive(compression, defense):
    run = simulate(**ATTACKED, attack=Tries, defense=defense, compression=compression)
    for way in ("simulate", "line", "fork_line", "fork"):
        assert run.series(f"attack/{way}") == pytest.approx(run.series("step_norm"), rel=1e-4)


class Understates(flray.ClientAlgorithm):
    def train(self, context):
        context.log("bytes_up", 1)
        return context.fit()


def test_no_plugin_can_log_other_bytes():
    run = simulate(algorithm=Understates, compression="quantize", rounds=1)
    assert run.last("bytes/up") == 6 * (len(run.model) + 4)


def test_an_update_that_is_not_finite_is_dropped_and_its_bytes_count():
    run = simulate(**ATTACKED, attack=f"{PLUGINS}:NotFinite", compression="quantize")
    assert run.last("clients/non_finite") == 2 and np.isfinite(run.model).all()
    assert run.last("bytes/up") == 7 * (len(run.model) + 4)


@pytest.mark.parametrize(
    "values",
    [
        {"compression": TOPK},
        {"compression": "sign", "attack": {"name": "alie", "stop": 2}, "defense": "median"},
        {"compression": RANDOM_K, "attack": "sign_flip", "algorithm": "dsgd"},
    ],
    ids=["summed", "stopping", "plugin"],
)
def test_the_bits_depend_on_neither_the_actors_nor_a_restart(values):
    values = values | {"rounds": 4, "clients": {"count": 9, "per_round": 5, "attackers": 2}}
    whole = simulate(**values)
    assert simulate(**values, workers=pretending(3)).sha == whole.sha
    *_, paused = simulation_of(setup_of(**values)).run(until=2)
    *_, last = simulation_of(setup_of(**values)).run(paused.checkpoint)
    assert last.record["final"]["model_sha256"] == whole.sha


def test_only_clients_that_took_part_have_an_error_and_the_plan_knows():
    values = {"compression": TOPK, "clients": {"count": 100, "per_round": 4}}
    run = simulate(**values)
    asked = {row["client"] for record in run.records for row in record["clients"]}
    assert run.simulation.state.errors.keys() == asked
    (use,) = prepare(load_job(SMALL | values)).demand.components
    assert (use.key, use.kept) == ("compression", 12 * run.model.nbytes)


def test_local_noise_comes_before_the_code_which_is_then_post_processing():
    values = {"privacy": CENTRAL | {"name": "local"}, "rounds": 1}
    (plain, noisy), (run, coded) = received(**values), received(**values, compression=TOPK)
    kept = coded["updates"] != 0
    assert torch.equal(coded["updates"], noisy["updates"] * kept) and kept.float().mean() < 0.06
    assert run.last("epsilon") == plain.last("epsilon")


class Lengthens(Doubles):
    error_feedback: bool = False


def test_central_privacy_clips_what_is_decoded():
    values = {"privacy": CENTRAL | {"noise": 0, "clip": 1e-3}, "rounds": 1}
    run = simulate(**values, compression=Lengthens)
    assert run.last("honest/norm") == pytest.approx(2e-3, rel=1e-3)
    np.testing.assert_allclose(run.model, simulate(**values).model, atol=1e-7)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"encryption": "she"}, "would save no byte"),
        ({"encryption": "two_server"}, "would save no byte"),
        ({"privacy": CENTRAL}, "voids the bound of central privacy"),
        ({"algorithm": "scaffold"}, "derives its control"),
        ({"evaluation": {"inversion": {"rounds": [1]}}}, "would understate the leak"),
        ({"protocol": "gossip"}, "nodes send models"),
    ],
)
def test_pairs_that_cannot_work_are_refused(values, reason):
    grid = {"compression": ["none", TOPK | {"share": 1}, TOPK]}
    *lossless, lossy = (each.config for each in load_job(SMALL | values | {"grid": grid}).variants)
    assert reason in lossy.incompatibility().problem
    assert not any(config.incompatibility() for config in lossless)


def test_a_grid_labels_excludes_and_tunes_it():
    tuned = {"name": "topk", "share": {"tune": [0.01, 0.5]}}
    grid = {"compression": ["sign", TOPK, tuned], "selection": ["uniform", "in_turn"]}
    job = load_job({"grid": grid, "exclude": [{"compression": "topk", "selection": "in_turn"}]})
    assert [each.label for each in job.variants][:3] == [
        "compression=sign selection=uniform",
        "compression=sign selection=in_turn",
        "compression=topk(share=0.05) selection=uniform",
    ]
    assert [each.key for each in job.variants[3].tuned] == ["compression.share"]


class Faulty(flray.Compression):
    how: str

    def encode(self, update, context):
        if self.how == "remembers":
            self.state["update"] = update
        return {"untyped": [update, 1.0], "bare": update}.get(self.how, [update])

    def decode(self, code, context):
        return code[0][1:] if self.how == "short" else code[0]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("untyped", "so that their bytes can be counted"),
        ("bare", "must return a list or tuple"),
        ("short", "decode must return a vector of"),
        ("remembers", "a code has no memory"),
    ],
)
def test_a_faulty_plugin_is_found_before_the_run(how, message):
    with pytest.raises(flray.InputError, match=f"compression: .*{message}"):
        prepare(load_job(SMALL | {"compression": Faulty(how=how)}))


class Units(flray.Compression):
    """Has no scale, so no client can choose the length of its update."""

    def encode(self, update, context):
        return [update < 0]

    def decode(self, code, context):
        return 1e-3 * (1 - 2 * code[0].float())


def test_a_stale_update_is_weighed_after_the_code_also_an_attackers():
    protocol = {"name": "buffered", "size": 5, "concurrency": 9}
    values = {"protocol": protocol, "clients": {"count": 12, "attackers": 5, "speed": "lognormal"}}
    run, saved = received(3, **values, attack="sign_flip", compression=Units)
    rows = run.records[2]["clients"]
    assert any(row["malicious"] and row["staleness"] for row in rows)
    for update, row in zip(saved["updates"], rows, strict=True):
        assert update.abs().unique().tolist() == pytest.approx(
            [1e-3 / (1 + row["staleness"]) ** 0.5]
        )
    assert run.last("bytes/up") == 5 * len(run.model)


@pytest.mark.parametrize("algorithm", ["fedper", "fedbn", "ditto"])
def test_what_stays_with_a_client_is_neither_encoded_nor_counted(algorithm):
    values = {"algorithm": algorithm, "model": f"{PLUGINS}:Normed", "rounds": 2}
    plain = simulate(**values)
    whole = simulate(**values, compression=TOPK | {"share": 0.999999})
    assert whole.sha == plain.sha and whole.last("accuracy") == plain.last("accuracy")
    assert whole.last("bytes/up") == plain.last("bytes/up") == 6 * plain.model.nbytes
