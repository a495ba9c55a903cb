"""CKKS encryption through TenSEAL."""

from functools import lru_cache
from importlib.util import find_spec
from math import sqrt
from typing import Any, Literal

import numpy as np

from flray.crypto.base import Cipher, Ciphertext, Keys
from flray.errors import InputError

SCALE_BITS = 40
# Sums need one prime for the data, and SEAL wants another for keys. 109 bits in all is the most
# that the Homomorphic Encryption Standard allows at degree 4096 for 128-bit security.
PRIME_BITS = [60, 49]
MAX_RANGE = 2 ** (PRIME_BITS[0] - SCALE_BITS - 3)
NOISE = 1e-7  # a generous bound on one fresh ciphertext's error


class Ckks(Cipher):
    """Approximate lattice encryption at 128-bit parameters. Its noise makes runs differ."""

    name = "ckks"
    source = "Cheon et al. 2017, through TenSEAL"

    degree: Literal[4096, 8192] = 4096
    """The degree of the ring's polynomials. A ciphertext holds half as many values."""

    def check(self, terms: int) -> None:
        if find_spec("tenseal") is None:
            raise InputError(
                "ckks needs TenSEAL. Install it with: pip install tenseal (flray's `ckks` extra)."
            )
        if self.range > MAX_RANGE:
            raise InputError(f"must be at most {MAX_RANGE} for ckks.", "range")
        if self.precision < NOISE * sqrt(terms):
            least = NOISE * sqrt(terms)
            raise InputError(f"must be at least {least:.2g} for {terms} clients.", "precision")

    def generate_keys(self) -> Keys:
        import tenseal

        context = tenseal.context(
            tenseal.SCHEME_TYPE.CKKS, self.degree, coeff_mod_bit_sizes=PRIME_BITS, n_threads=1
        )
        context.global_scale = 2**SCALE_BITS
        public, secret = (
            context.serialize(save_secret_key=keep, save_galois_keys=False, save_relin_keys=False)
            for keep in (False, True)
        )
        return Keys(public, secret)

    def encrypt(self, secret: bytes, values: np.ndarray, terms: int) -> Ciphertext:
        import tenseal

        context, slots = _context(secret), self.degree // 2
        pieces = (values[at : at + slots].tolist() for at in range(0, len(values), slots))
        return _serialize([tenseal.ckks_vector(context, piece) for piece in pieces])

    def adder(self, public: bytes) -> "VectorAdder":
        return VectorAdder(public)

    def decrypt(self, secret: bytes, ciphertext: Ciphertext, terms: int) -> np.ndarray:
        return np.concatenate([vector.decrypt() for vector in _vectors(secret, ciphertext)])


class VectorAdder:
    def __init__(self, public: bytes) -> None:
        self._public = public
        self._sums: list[Any] = []

    def add(self, ciphertext: Ciphertext) -> None:
        terms = _vectors(self._public, ciphertext)
        for total, term in zip(self._sums, terms, strict=bool(self._sums)):
            total.add_(term)
        self._sums = self._sums or terms

    def total(self) -> Ciphertext:
        return _serialize(self._sums)


@lru_cache(maxsize=4)
def _context(serialized: bytes) -> Any:
    import tenseal

    return tenseal.context_from(serialized, n_threads=1)


def _vectors(context: bytes, ciphertext: Ciphertext) -> list[Any]:
    import tenseal

    return [tenseal.ckks_vector_from(_context(context), part.tobytes()) for part in ciphertext]


def _serialize(vectors: list[Any]) -> Ciphertext:
    return [np.frombuffer(vector.serialize(), np.uint8) for vector in vectors]
