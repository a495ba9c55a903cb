"""What every cipher promises, through the interface that the simulation uses."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flray import registry
from flray.crypto.base import Cipher
from flray.crypto.worker import CryptoWorker, Piece

SPECS = [
    {"name": "she"},
    {"name": "she", "range": 1e5},
    {"name": "she", "k0": 256, "k1": 80, "k2": 96},
    {"name": "ckks"},
    {"name": "ckks", "degree": 8192},
    {"name": "paillier", "bits": 512},
    {"name": "paillier", "bits": 512, "packed": False},
]
CIPHERS = [registry.build("encryption", spec, Path()) for spec in SPECS]
every_cipher = pytest.mark.parametrize("cipher", CIPHERS, ids=map(str, SPECS))
keys_of = cache(lambda cipher: cipher.generate_keys())


def encrypted_mean(cipher, updates, weights):
    worker, keys, terms = CryptoWorker(), keys_of(cipher), len(updates)
    cipher.check(terms)
    adder, clipped = cipher.adder(keys.public), 0
    for row, weight in enumerate(weights):
        piece = Piece(row, slice(0, None), weight, updates.shape[1] // 2, weight)
        ciphertext, count, _ = worker.encrypt(cipher, terms, piece, keys.secret, updates)
        adder.add(ciphertext)
        clipped += count
    return cipher.decrypt(keys.secret, adder.total(), terms)[: updates.shape[1]], clipped


def test_every_cipher_is_covered():
    schemes = registry.built_ins("encryption").values()
    assert {type(c) for c in CIPHERS} == {each for each in schemes if issubclass(each, Cipher)}


@every_cipher
@settings(max_examples=12)
@given(data=st.data())
def test_the_decrypted_sum_is_the_weighted_mean(cipher, data):
    terms, size, edge = data.draw(st.integers(1, 6)), data.draw(st.integers(1, 70)), cipher.range
    values = st.floats(-edge, edge, width=32) | st.sampled_from([-edge, edge, 0.0, -(2.0**-100)])
    updates = data.draw(arrays(np.float32, (terms, size), elements=values))
    samples = data.draw(arrays(float, terms, elements=st.integers(1, 1000)))
    weights = samples / samples.sum()
    mean, clipped = encrypted_mean(cipher, updates, weights)
    assert np.abs(mean - weights @ updates.astype(float)).max() <= cipher.precision
    assert clipped == 0


@every_cipher
def test_a_value_out_of_range_is_clipped_counted_and_spares_its_neighbours(cipher):
    updates = np.array([[0.25, 3e38, -0.5, -3e38, 1.0]] * 3, np.float32)
    mean, clipped = encrypted_mean(cipher, updates, [1 / 3] * 3)
    assert mean == pytest.approx([0.25, cipher.range, -0.5, -cipher.range, 1], abs=cipher.precision)
    assert clipped == 6


@every_cipher
def test_equal_values_give_different_ciphertexts_and_keys_are_fresh(cipher):
    secret = keys_of(cipher).secret
    first, second = (cipher.encrypt(secret, np.zeros(8), 2)[0].tobytes() for _ in range(2))
    assert first != second
    assert cipher.generate_keys().public != keys_of(cipher).public


@pytest.mark.parametrize("cipher", [CIPHERS[0], CIPHERS[3]], ids=["she", "ckks"])
def test_a_vector_of_many_ciphertexts_keeps_its_order(cipher):
    updates = np.random.default_rng(0).normal(size=(2, 20_001)).astype(np.float32)
    mean, _ = encrypted_mean(cipher, updates, [0.5, 0.5])
    assert np.abs(mean - updates.mean(axis=0, dtype=float)).max() <= cipher.precision


def test_the_servers_ckks_context_cannot_decrypt():
    cipher = CIPHERS[3]
    keys = keys_of(cipher)
    with pytest.raises(ValueError, match="secret"):
        cipher.decrypt(keys.public, cipher.encrypt(keys.secret, np.ones(4), 1), 1)


def test_ckks_without_tenseal_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tenseal", None)
    with pytest.raises(ValueError, match="pip install tenseal"):
        CIPHERS[3].check(3)
