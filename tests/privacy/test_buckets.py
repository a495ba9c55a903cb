from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from flray import registry
from flray.config.job import load_job
from flray.crypto.base import Cipher
from flray.defenses.base import Rule
from flray.transports import encrypted
from tests.local import PLUGINS, SMALL, setup_of, simulate, simulation_of

SHE = {"name": "she", "k0": 256, "k1": 80, "k2": 96}
RULES = [
    name
    for name, rule in registry.built_ins("defense").items()
    if issubclass(rule, Rule) and not rule.tracks_clients
]


def behind_buckets(rule, **parameters):
    return {"name": rule, "steps": [{"name": "bucketing", **parameters}]}


@pytest.mark.parametrize(
    ("rule", "scheme"),
    [
        *((rule, SHE) for rule in RULES),
        ("median", "ckks"),
        ("krum", {"name": "paillier", "bits": 512}),
    ],
    ids=str,
)
def test_any_rule_gets_the_means_that_it_would_in_plaintext(rule, scheme):
    values = {"clients": {"count": 15, "attackers": 1}, "attack": "sign_flip", "rounds": 1}
    values["model"] = {"name": "mlp", "hidden": 4}
    plain = simulate(**values, defense=behind_buckets(rule, smallest=2))
    hidden = simulate(**values, defense=behind_buckets(rule), encryption=scheme)
    assert not hidden.last("skipped")
    close = np.abs(hidden.model - plain.model) < 1e-5
    assert close.mean() > 0.98 if rule == "robust_lr" else close.all()  # it counts signs


@pytest.mark.parametrize("chunk_values", [1 << 18, 100])
def test_buffers_follow_the_rules_weights_in_any_chunks(chunk_values, monkeypatch):
    monkeypatch.setattr(Cipher, "chunk_values", chunk_values)
    values = {"clients": {"count": 12}, "model": f"{PLUGINS}:Normed", "rounds": 1}
    plain = simulate(**values, defense=behind_buckets("multi_krum", smallest=2))
    hidden = simulate(**values, defense=behind_buckets("multi_krum"), encryption=SHE)
    assert np.abs(hidden.model - plain.model).max() < 1e-5


@pytest.mark.parametrize("size", [2, 3])
def test_no_bucket_of_one_is_decrypted_whoever_drops_out(size, monkeypatch):
    sums, add = [], encrypted.add_ciphertexts

    def recording(cipher, public, pieces, watch):
        pieces = list(pieces)
        sums.extend(Counter(total for total, _ in pieces).values())
        return add(cipher, public, pieces, watch)

    monkeypatch.setattr(encrypted, "add_ciphertexts", recording)
    values = {"clients": {"count": 7, "dropout": 0.5}, "rounds": 30, "evaluation": {"every": 30}}
    run = simulate(**values, defense=behind_buckets("median", size=size), encryption=SHE)
    present = run.series("honest/present")
    assert {1, size + 1} <= set(present)
    assert min(sums) == 2 and sum(sums) == sum(count for count in present if count > 1)
    assert run.series("skipped") == [count < 2 for count in present]


def test_the_updates_refuse_whatever_else_a_step_might_ask():
    simulation = simulation_of(setup_of(defense=behind_buckets("median"), encryption=SHE))
    federation, state = simulation.federation, replace(simulation.state, round=1)
    _, sent = federation.train(state, range(6))
    rows, pairs = federation.receive(sent).rows(), torch.eye(3).repeat(1, 2).double() / 2
    for mixing in (torch.eye(6), torch.ones(2, 6), torch.ones(6)):
        with pytest.raises(PermissionError):
            rows.mixed(mixing)
    assert len(rows.mixed(pairs)) == 3
    for read in (rows.norms, rows.matrix, lambda: rows.mixed(pairs)):
        with pytest.raises(PermissionError):
            read()


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"defense": behind_buckets("median", size=1)}, "a bucket of one .* `size`"),
        ({"defense": behind_buckets("median", smallest=1)}, "a bucket of one .* `smallest`"),
        ({"defense": {"name": "median", "steps": ["nnm", "bucketing"]}}, "which she hides"),
        ({"defense": behind_buckets("median"), "algorithm": "scaffold"}, "Set training.steps"),
        ({"defense": behind_buckets("krum"), "clients": {"count": 9}}, "needs 10 updates"),
    ],
)
def test_what_would_open_one_client_is_not_applicable(values, reason):
    with pytest.raises(ValueError, match=reason):
        raise load_job(SMALL | values | {"encryption": SHE}).variants[0].config.incompatibility()


def test_scaffold_runs_where_all_take_the_same_steps():
    values = {"algorithm": "scaffold", "training": {"steps": 2}, "partition": "dirichlet"}
    values["defense"] = behind_buckets("median", smallest=2)
    assert np.abs(simulate(**values, encryption=SHE).model - simulate(**values).model).max() < 1e-5
