"""Training, scoring and attacking on a table."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from flray.errors import InputError
from flray.tasks.class_analysis import auc, log_odds
from tests.data.samples import cells, table, trained


def test_logistic_reaches_scikit_learns_optimum_and_is_scored_as_there(tmp_path):
    training = {"lr": 2.0, "momentum": 0, "batch_size": 999, "weight_decay": 0.05}
    values = {"data": table(tmp_path, holdout=0), "partition": "natural", "model": "logistic"}
    run = trained(**values, rounds=80, training=training, evaluation={"every": 80})
    setup = run.simulation.federation.setup
    data, network = setup.dataset, setup.network()
    network.load(torch.from_numpy(run.model))
    found = network.module(torch.from_numpy(data.x_test)).softmax(1)[:, 1].detach().numpy()

    mean, spread = data.x_train.mean(axis=0, dtype=float), data.x_train.std(axis=0, dtype=float)
    train, test = (np.c_[(x - mean) / spread, np.ones(len(x))] for x in (data.x_train, data.x_test))
    # Two rows of weights, w / 2 and -w / 2, halve the penalty on w.
    peer = LogisticRegression(C=2 / (0.05 * len(train)), fit_intercept=False, tol=1e-8)
    assert found == pytest.approx(peer.fit(train, data.y_train).predict_proba(test)[:, 1], abs=1e-3)
    assert run.last("auc") == pytest.approx(metrics.roc_auc_score(data.y_test, found))
    balanced = metrics.balanced_accuracy_score(data.y_test, found > 0.5)
    assert run.last("balanced_accuracy") == pytest.approx(balanced)


def test_the_auc_of_many_classes_is_scikit_learns_and_survives_a_sure_model():
    rng = np.random.default_rng(0)
    logits = torch.from_numpy(rng.normal(size=(6, 4))[rng.integers(6, size=90)])  # with ties
    labels = rng.integers(4, size=90)
    expected = metrics.roc_auc_score(labels, logits.softmax(1), multi_class="ovr")
    assert auc(labels, log_odds(logits).numpy()) == pytest.approx(expected)
    sure = torch.tensor([[0.0, 900.0], [0.0, 901.0]], dtype=torch.float64)
    assert auc(np.array([0, 1]), log_odds(sure).numpy()) == 1


def test_an_attack_on_other_data_is_not_applicable_and_no_probe(tmp_path):
    attacks = ["none", "dba", "word_trigger", {"name": "targeted_label_flip", "target": 0}]
    values = {"data": table(tmp_path), "clients": {"attackers": 1}}
    clean, pixels, words, flip = cells(**values, grid={"attack": attacks})
    assert [probe.title for probe in clean.config.evaluation.probes] == ["targeted_label_flip"]
    assert "needs images" in pixels.incompatibility
    assert "needs text" in words.incompatibility
    assert flip.incompatibility is None
    with pytest.raises(InputError, match="attack: dba needs images"):
        cells(**values, attack="dba")
    with pytest.raises(InputError, match="evaluation.probes: dba needs images"):
        cells(**values, evaluation={"probes": ["dba"]})
