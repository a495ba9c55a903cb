"""The scores of a defence as a detector of attackers."""

import numpy as np
import pytest
from sklearn import metrics

from flray.tasks.scores import CLASSIFICATION
from flray.tracking.detection import Detector
from flray.tracking.summary import summarize
from tests.local import simulate


def record_of(round, weights, attackers=(0, 1), skipped=False):
    """A weight of None is an update that was not finite."""
    rows = [
        {"client": client, "malicious": client in attackers}
        | ({"status": "non_finite"} if weight is None else {"weight": weight})
        for client, weight in weights.items()
    ]
    counts = {"skipped": skipped}
    for side, malicious in (("attackers", True), ("honest", False)):
        own = [row.get("weight") for row in rows if row["malicious"] == malicious]
        counts |= {f"{side}/present": len(own), f"{side}/accepted": sum(map(bool, own))}
    return {"round": round, "metrics": counts, "clients": rows}


def totals_of(records):
    detector = Detector()
    for record in records:
        detector.add(record)
    return detector.totals()


def by_scikit_learn(records):
    rounds = [
        np.array([(row["malicious"], row.get("weight", 0)) for row in each["clients"]]).T
        for each in records
    ]
    truth, weights = np.hstack(rounds)
    pairs = [(own, w, own.sum() * (1 - own).sum()) for own, w in rounds if 0 < own.mean() < 1]
    areas = [metrics.roc_auc_score(own, -w) for own, w, _ in pairs]
    return {
        "detection_precision": metrics.precision_score(truth, weights == 0),
        "detection_recall": metrics.recall_score(truth, weights == 0),
        "detection_auc": np.average(areas, weights=[count for *_, count in pairs]),
    }


def test_the_scores_are_scikit_learns_with_ties_and_sampling():
    random, records = np.random.default_rng(0), []
    for round in range(1, 30):
        clients = random.choice(9, 5, replace=False).tolist()
        weights = {c: [None, 0, 0.1, 0.2, 0.3][random.integers(4) + (c > 1)] for c in clients}
        records.append(record_of(round, weights))
    expected = by_scikit_learn(records)
    assert {key: totals_of(records)[key] for key in expected} == pytest.approx(expected)


def test_a_real_cell_has_them_and_the_defences_time():
    clients = {"count": 8, "per_round": 6, "attackers": 2}
    run = simulate(
        rounds=4, clients=clients, attack="label_flip", defense={"name": "multi_krum", "f": 1}
    )
    totals, expected = summarize(run.records, CLASSIFICATION).totals, by_scikit_learn(run.records)
    assert {key: totals[key] for key in expected} == pytest.approx(expected)
    assert 0 < totals["seconds_defense"] < totals["seconds"]


def test_the_rounds_count_from_each_attackers_first_attack():
    records = [
        record_of(1, {0: 0, 1: 0, 2: 1}, attackers=()),  # they are still honest
        record_of(2, {0: 1, 2: 1}),
        record_of(3, {0: 0, 1: 0, 2: 0}, skipped=True),
        record_of(4, {0: 0, 1: 1, 2: 1}),
        record_of(5, {0: 1, 1: 1, 2: 1}),
    ]
    totals = totals_of(records)
    assert (totals["rounds_until_caught"], totals["never_caught"]) == ((3 + 2) / 2, 0.5)


def test_what_is_undefined_is_left_out():
    totals = totals_of([record_of(1, {0: 0.5, 2: 0.5})])
    assert "detection_precision" not in totals and totals["detection_auc"] == 0.5
    assert totals_of([record_of(1, {2: 0, 3: 1})]) == {"honest_rejected": 0.5}
