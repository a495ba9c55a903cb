"""Personal models under attacks, defences, encryption and privacy, and in a run's files."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

from flray import registry
from flray.adversary.own_data import OwnData
from flray.algorithms.personal import KEPT
from flray.cell.setup import Setup
from flray.clients.honest import HonestClients
from flray.clients.step import ClientStep
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.models.network import CPU
from flray.server.holdout import ServerData, ServerHoldout
from flray.tracking import model_files
from tests.local import EXAMPLES, SMALL, pretending, simulate
from tests.personal.support import BACKWARDS, SKEWED, WAYS, outputs_for, rows_of
from tests.tasks import samples

ATTACKED = {"clients": {"count": 8, "attackers": 2}, "rounds": 2}


def cells_of(**values):
    return prepare(load_job(SMALL | values)).cells


def run_of(cell, **options):
    return samples.run_of(Setup.of(cell.config, cell.dataset), **options)


def scores_of(run):
    return run.sha, run.series("loss"), run.series("success_rate")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "way"), [("attack", "fedper"), ("defense", "fedbn")])
def test_every_attack_and_defence_runs_alike_on_any_workers(kind, way):
    needs_more = {"mix", "scripted", "word_trigger", "edge_case", "flower", "byzfl", "chain"}
    names = sorted(set(registry.built_ins(kind)) - needs_more)
    values = ATTACKED | WAYS[way] | {"clients": {"count": 11, "attackers": 2}}
    values["data"] = SMALL["data"] | {"classes": 10}
    values |= {"attack": "sign_flip"} if kind == "defense" else {}
    cells = cells_of(**values, grid={kind: names})
    refused = {cell.coordinates[kind] for cell in cells if cell.incompatibility}
    plain = cells_of(**values | {"algorithm": "local_sgd"}, grid={kind: names})
    refused -= {cell.coordinates[kind] for cell in plain if cell.incompatibility}
    assert not refused
    for cell in (cell for cell in cells if not cell.incompatibility):
        one, three = run_of(cell), run_of(cell, workers=pretending(3))
        np.testing.assert_equal(scores_of(one), scores_of(three), cell.label)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"defense": "deepsight"}, "inspects the output layer"),
        ({"evaluation": {"inversion": {"rounds": [1]}}}, "needs the client's whole model"),
        ({"model": "logistic"}, "nothing to send"),
        ({"protocol": {"name": "gossip", "graph": "ring"}}, "gossip"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(values, words):
    with pytest.raises(InputError, match=words):
        cells_of(**values, algorithm="fedper")
    plain, personal = cells_of(**values, grid={"algorithm": ["local_sgd", "fedper"]})
    assert not plain.incompatibility
    assert words in personal.incompatibility


@pytest.mark.parametrize("rest", [{"encryption": "two_server"}, {"encryption": "she"}])
def test_encryption_carries_only_what_is_sent(rest):
    plain, hidden = simulate(algorithm="fedper"), simulate(algorithm="fedper", **rest)
    np.testing.assert_allclose(hidden.model, plain.model, atol=1e-3)
    assert hidden.last("bytes/up") < simulate(**rest, rounds=1).last("bytes/up")


@pytest.mark.parametrize("name", ["local", "central"])
@pytest.mark.parametrize("way", WAYS)
def test_privacy_clips_and_noises_what_is_sent_and_nothing_that_stays(way, name):
    privacy = {"name": name, "clip": 0.01, "noise": 100, "seed": 1}
    calm = simulate(**WAYS[way], rounds=1)
    private = simulate(**WAYS[way], rounds=1, privacy=privacy)
    assert private.last("epsilon") == simulate(rounds=1, privacy=privacy).last("epsilon")
    change = private.model - private.simulation.federation.first_model
    assert change.std() == pytest.approx(6 ** (-1 if name == "central" else -0.5), rel=0.15)
    for client, memory in calm.simulation.state.clients.items():
        torch.testing.assert_close(private.simulation.state.clients[client], memory, rtol=0, atol=0)


@pytest.mark.parametrize("way", WAYS)
def test_buffered_and_compressed_rounds(way):
    clients = {"count": 6, "speed": "lognormal"}
    values = WAYS[way] | {"protocol": {"name": "buffered", "size": 3}, "clients": clients}
    values |= {"compression": {"name": "topk", "share": 0.1}}
    assert scores_of(simulate(**values)) == scores_of(simulate(**values, workers=pretending(3)))


def test_the_examples_beat_one_model_where_each_client_has_two_labels():
    cells = prepare(load_job(EXAMPLES / "my_personal.yaml", ["rounds=4"])).cells
    plain, *personal = (run_of(cell).last("accuracy") for cell in cells)
    assert min(personal) > plain + 0.1


def test_an_attack_that_wrecks_the_global_model_reaches_dittos_personal_ones():
    attack = {"name": "ipm", "epsilon": 1e30, "start": 3}
    run = simulate(**ATTACKED | {"rounds": 4}, algorithm="ditto", attack=attack)
    assert run.last("clients/non_finite")
    assert np.isfinite(run.series("loss")).tolist() == [True, True, True, False]
    assert run.last("accuracy") == 0


@pytest.mark.parametrize("way", ["fedper", "fedbn"])
def test_attackers_and_the_server_judge_a_model_with_trained_layers(way):
    """The first values of the layers that stay would make a good model seem a bad one."""
    run = simulate(**WAYS[way], rounds=4, data="digits")
    setup, state = run.simulation.setup, run.simulation.state
    honest = HonestClients(
        setup, ClientStep(setup.config, setup.trainer()), setup.dataset.train(CPU)
    )
    newcomers = OwnData(honest, [0, 1], type(state)(5, state.model), np.random.default_rng(0))
    model, sample = torch.tensor(state.model), newcomers.sample()
    theirs = np.mean([float(setup.config.task.loss(*b)) for b in newcomers.outputs(model, sample)])
    servers = ServerHoldout(ServerData(setup), state).loss(torch.zeros_like(model))
    untrained = float(setup.config.task.loss(outputs_for(run, -1, sample.x), sample.y))
    assert max(theirs, servers) < 1.2 * run.last("loss") < untrained


@pytest.mark.parametrize("way", WAYS)
def test_the_saved_files_give_each_clients_model(way, monkeypatch):
    if way == "ditto":  # tracing its global model takes seconds
        monkeypatch.setattr("mlflow.pytorch.save_model", lambda *_, **__: 1 / 0)
    run = simulate(**WAYS[way], **SKEWED, rounds=2)
    setup, x = run.simulation.setup, rows_of(run, range(20)).x
    files = model_files.export_all(setup.config, setup.dataset, run.simulation.state)
    assert any(name.startswith("model/") for name in files) == (way == "ditto")
    shared, own = (safetensors.torch.load(files[f"{n}.safetensors"]) for n in ("model", "personal"))
    module = setup.network().own.eval()
    for client in (0, 5):
        theirs = {n.split("/")[1]: value for n, value in own.items() if n.startswith(f"{client}/")}
        assert not module.load_state_dict(shared | theirs, strict=False).unexpected_keys
        assert torch.equal(module(x), outputs_for(run, client, x))


@pytest.mark.parametrize("way", WAYS)
def test_init_gives_the_first_values_of_every_personal_model(way, tmp_path):
    model = {"model": BACKWARDS, "rounds": 1}
    trained = simulate(**model | {"rounds": 3})
    (network := trained.simulation.setup.network()).load(torch.tensor(trained.model))
    safetensors.torch.save_file(
        {name: value.clone() for name, value in network.own.state_dict().items()},
        path := tmp_path / "model.safetensors",
    )
    still = {"training": {"lr": 1e-9}, "init": {"path": str(path)}}
    (cell,) = cells_of(**WAYS[way] | model | still)
    assert run_of(cell).last("accuracy") == pytest.approx(trained.last("accuracy"), abs=0.03)
    assert trained.last("accuracy") > 0.4  # of four classes


@pytest.mark.parametrize("task", ["multilabel", "next_token"])
def test_other_tasks_score_each_client(task, tmp_path):
    if task == "next_token":
        lines = [
            f"{who},{' '.join([who, 'says', str(n % 3)] * 2)}" for who in "abc" for n in range(30)
        ]
        (path := tmp_path / "lines.csv").write_text("\n".join(["who,line", *lines]))
        data = {"name": "csv", "path": str(path), "text": "line", "client": "who"}
        data |= {"equal_rows": "independent"}
        values = {
            "task": task,
            "data": data,
            "model": "lstm",
            "partition": "natural",
            "clients": {},
        }
    else:
        values = samples.on_task(tmp_path, task)
    setup = samples.setup_of(**values, algorithm="fedper")
    run, headline = samples.run_of(setup), setup.config.task.scorecard.headline
    assert not any("lstm" in name for name in setup.network().kept)  # its head is defined first
    assert all(KEPT in memory for memory in run.simulation.state.clients.values())
    final = json.loads(json.dumps(run.records[-1]["final"]))
    assert run.last(f"client_{headline.name}/mean") == pytest.approx(np.mean(final["by_client"]))
    setup.analysis.write_files(tmp_path, final, with_pictures=False)
    assert "test_samples" in (tmp_path / f"client_{headline.name}.csv").read_text()
