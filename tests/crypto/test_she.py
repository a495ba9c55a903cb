import numpy as np
import pytest
from gmpy2 import mpz
from hypothesis import given
from hypothesis import strategies as st

from flray.crypto.limbs import Multiplier, carry
from flray.crypto.packing import from_rows, to_rows
from flray.crypto.she import She
from flray.errors import InputError

ALL_ONES = 2**2048 - 1


@given(
    factor=st.integers(1, ALL_ONES) | st.just(ALL_ONES),
    numbers=st.lists(st.integers(0, ALL_ONES) | st.just(ALL_ONES), min_size=1, max_size=4),
)
def test_the_matrix_product_is_exact_integer_multiplication(factor, numbers):
    limbs = np.zeros((len(numbers), 128), np.int64)
    Multiplier(mpz(factor)).add_product(limbs, to_rows(list(map(mpz, numbers)), 256))
    assert from_rows(carry(limbs)) == [factor * number for number in numbers]


def test_a_ciphertext_has_the_papers_form():
    she = She()
    public, secret = she.generate_keys()
    (rows,) = she.encrypt(secret, np.zeros(3000), 10)
    numbers = from_rows(rows)
    assert all(c < public.modulus and c % secret.p % secret.mask == 0 for c in numbers)
    assert max((c % secret.p // secret.mask).bit_length() for c in numbers) == she.k2
    assert max(c // secret.p for c in numbers) > 0.9 * secret.q


def test_the_public_parameters_hold_no_secret():
    public, secret = She().generate_keys()
    assert public == (2048, 960, 992, secret.p * secret.q)
    assert str(secret.p) not in repr(secret)


@pytest.mark.parametrize("terms", [1, 30, 100, 5000])
def test_a_value_takes_at_most_24_bytes(terms):
    she = She()
    (rows,) = she.encrypt(she.generate_keys().secret, np.zeros(100_000), terms)
    assert rows.nbytes <= 24 * 100_000


@pytest.mark.parametrize(
    ("she", "most"),
    [
        (She(k0=320, k1=144, k2=152), 64),
        (She(k0=256, k1=80, k2=120, range=1, precision=1e-3), 2**14),
    ],
)
def test_the_most_clients_that_the_parameters_allow_add_up_at_the_edge_of_the_range(she, most):
    she.check(most)
    with pytest.raises(InputError, match=f"adding {most + 1} ciphertexts"):
        she.check(most + 1)
    public, secret = she.generate_keys()
    edges = np.array([1, -1, -1, 1, 1, 0, -1, -1, 1]) * she.range
    padded = np.resize(edges, 18)  # whole plaintexts, so that one call encrypts for all clients
    (rows,) = she.encrypt(secret, np.tile(padded / most, most), most)
    adder = she.adder(public)
    for own in np.split(rows, most):
        adder.add([own])
    assert she.decrypt(secret, adder.total(), most) == pytest.approx(padded, abs=she.precision)


def test_slots_too_wide_for_float64_are_refused():
    with pytest.raises(InputError, match="Lower encryption.range"):
        She(range=1e9).check(1000)
