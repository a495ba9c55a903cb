"""Which rows a client is scored on, and with which model."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, log_loss

from flray.cell.scored_rows import own_holdout, own_tests
from flray.simulation.scores import CellScores
from flray.tracking.summary import summarize
from tests.local import pretending, setup_of, simulate, simulation_of
from tests.personal.support import SKEWED, WAYS, outputs_for, rows_of
from tests.tasks import samples


@pytest.mark.parametrize("count", [5, 40, 300])
@pytest.mark.parametrize(
    "partition", ["iid", {"name": "dirichlet", "alpha": 0.05}, SKEWED["partition"], "similarity"]
)
def test_every_client_gets_test_rows_with_its_own_mix_of_labels(partition, count):
    labels = {"labels": 1} if count == 300 and partition == SKEWED["partition"] else {}
    partition = partition | labels if labels else partition
    data = {"name": "synthetic", "samples": 800, "test_samples": 200, "classes": 4}
    setup = setup_of(data=data, partition=partition, clients={"count": count})
    tests, data = own_tests(setup), setup.dataset
    trained = setup.split.class_counts(data.y_train, 4, count)
    tested = np.array([np.bincount(data.y_test[tests.of(c)], minlength=4) for c in range(count)])
    assert tested.sum(axis=1).all()
    assert not tested[trained == 0].any()
    assert (abs(tested - trained / trained.sum(axis=0) * np.bincount(data.y_test)) < 1).all()
    assert set(tests.rows) == set(range(200))
    assert len(tests.rows) - 200 <= np.count_nonzero(tested.sum(axis=1) == 1)
    assert sorted(own_holdout(setup, False).rows) == sorted(setup.split.holdout)


def test_attackers_that_borrow_take_no_test_rows():
    setup = setup_of(clients={"count": 6, "attackers": [1, 4], "attacker_data": "borrowed"})
    assert np.diff(own_tests(setup).starts).astype(bool).tolist() == [1, 0, 1, 1, 0, 1]


@pytest.mark.parametrize("way", WAYS)
def test_scores_are_of_each_honest_clients_own_model_on_its_own_rows(way, tmp_path):
    clients = {"count": 10, "per_round": 3, "attackers": [0, 1, 2]}
    run = simulate(**WAYS[way], **SKEWED, clients=clients, attack="badnets")
    setup, trained = run.simulation.setup, run.simulation.state.clients
    tests, held, attack = own_tests(setup), own_holdout(setup, False), setup.config.attack
    scored = [c for c in range(3, 10) if c in trained or way == "ditto"]
    assert {0, 1, 2} & set(trained)
    assert set(range(3, 10)) - set(trained)
    attack.check(setup.dataset.shape)
    found = {name: [] for name in ("y", "odds", "own", "fooled", "held")}
    for client in scored:
        x, y = rows_of(run, tests.of(client))
        found["y"] += y.tolist()
        found["odds"] += (odds := outputs_for(run, client, x).double().softmax(1)).tolist()
        found["own"].append(float((odds.argmax(1) == y).double().mean()))
        x, y = attack.goal(x, y)
        found["fooled"] += (outputs_for(run, client, x).argmax(1) == y).tolist()
        x, y = rows_of(run, held.of(client), held_out=True)
        found["held"] += (outputs_for(run, client, x).argmax(1) == y).tolist()
    predicted = np.argmax(found["odds"], axis=1)
    wanted = {
        "accuracy": np.mean(predicted == found["y"]),
        "f1": f1_score(found["y"], predicted, average="macro"),
        "loss": log_loss(found["y"], found["odds"], labels=range(4)),
        "client_accuracy/worst": min(found["own"]),
        "client_accuracy/mean": np.mean(found["own"]),
        "success_rate": np.mean(found["fooled"]),
        "holdout_accuracy": np.mean(found["held"]),
    }
    assert {name: run.last(name) for name in wanted} == pytest.approx(wanted, rel=1e-4)
    assert run.series("clients/untrained")[-1] == (None if way == "ditto" else 7 - len(scored))
    flags = summarize(run.records, setup.config.task.scorecard).flags
    assert ("clients_untrained" in flags) == (way != "ditto")

    setup.analysis.write_files(tmp_path, json.loads(json.dumps(run.records[-1]["final"])), False)
    rows = list(csv.DictReader((tmp_path / "client_accuracy.csv").read_text().splitlines()))
    assert [float(row["accuracy"]) for row in rows if row["accuracy"]] == found["own"]
    assert [int(row["test_samples"]) for row in rows] == np.diff(tests.starts).tolist()


@pytest.mark.parametrize("clients", [{"malicious": 1.0}, {"dropout": 1.0}])
def test_there_are_scores_although_no_honest_client_has_trained(clients):
    run = simulate(algorithm="fedper", clients={"count": 6} | clients, rounds=1)
    assert 0 <= run.last("accuracy") <= 1


@pytest.mark.parametrize("natural", [False, True])
def test_a_regressions_error_is_pooled_over_the_clients_own_models(natural, tmp_path):
    values = samples.on_task(tmp_path, "regression", **{"client": "site"} if natural else {})
    values |= {"partition": "natural", "clients": {}} if natural else {"partition": "dirichlet"}
    run = samples.run_of(setup := samples.setup_of(**values, algorithm="fedper"))
    tests, squares = own_tests(setup), []
    for client in range(setup.config.clients.count):
        x, y = rows_of(run, tests.of(client))
        squares.append(((outputs_for(run, client, x) - y) * setup.dataset.units.spread[0]) ** 2)
        assert not natural or (setup.dataset.clients.test[tests.of(client)] == client).all()
    assert run.last("rmse") == pytest.approx(float(torch.cat(squares).mean().sqrt()), 1e-4)
    worst = max(float(each.mean().sqrt()) for each in squares)
    assert run.last("client_rmse/worst") == pytest.approx(worst, 1e-4)


def test_nodes_are_each_scored_as_a_global_model_and_the_honest_ones_averaged():
    values = SKEWED | {"clients": {"count": 4, "attackers": [1]}, "attack": "badnets"}
    runs = [simulate(**values, rounds=rounds) for rounds in (1, 2, 3, 4)]
    simulation = simulation_of(setup := setup_of(**values), workers=pretending(2))
    nodes = {node: run.model for node, run in enumerate(runs)}
    scores, details = CellScores(simulation.federation)(replace(simulation.state, round=1), nodes)
    honest = {node: runs[node] for node in (0, 2, 3)}
    for name in ("accuracy", "loss", "success_rate", "holdout_accuracy"):
        assert scores[name] == pytest.approx(np.mean([run.last(name) for run in honest.values()]))
    own = [setup.analysis.by_client(run.records[-1]["final"])[n] for n, run in honest.items()]
    assert scores["client_accuracy/worst"] == min(own)
    assert scores["client_accuracy/mean"] == pytest.approx(np.mean(own))
    wanted = [run.last("accuracy") if node != 1 else np.nan for node, run in enumerate(runs)]
    np.testing.assert_array_equal(details["by_node"], wanted)
