"""Paillier encryption, with or without packing."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from flray.crypto.base import Cipher, Ciphertext, Keys
from flray.crypto.packing import Packing, from_rows, to_rows
from flray.crypto.primes import random_prime

if TYPE_CHECKING:
    from gmpy2 import mpz


@dataclass(frozen=True, repr=False)
class PaillierKey:
    modulus: mpz
    order: mpz
    """Carmichael's function of the modulus."""


class Paillier(Cipher):
    """Enc(m) = (1 + mn) r^n mod n^2; the server multiplies. Believed secure, and slow."""

    name = "paillier"
    source = "Paillier 1999, as in Phong et al. 2018"
    chunk_values = 1 << 11

    bits: int = Field(2048, ge=512, le=8192, multiple_of=64)
    """The length of the modulus n in bits."""
    packed: bool = True
    """False spends a whole ciphertext on every value."""

    def check(self, terms: int) -> None:
        self._packing(terms)

    def generate_keys(self) -> Keys:
        from gmpy2 import lcm

        p, q = random_prime(self.bits // 2), random_prime(self.bits // 2)
        return Keys(p * q, PaillierKey(p * q, lcm(p - 1, q - 1)))

    def encrypt(self, secret: PaillierKey, values: np.ndarray, terms: int) -> Ciphertext:
        from gmpy2 import powmod

        packing, n = self._packing(terms), secret.modulus
        square, offset = n * n, packing.offset
        numbers = [
            (1 + (m - offset) * n) * powmod(1 + secrets.randbelow(int(n) - 1), n, square) % square
            for m in from_rows(packing.pack(values))
        ]
        return [to_rows(numbers, self.bits // 4)]

    def adder(self, public: mpz) -> ProductAdder:
        return ProductAdder(public * public, self.bits // 4)

    def decrypt(self, secret: PaillierKey, ciphertext: Ciphertext, terms: int) -> np.ndarray:
        from gmpy2 import invert, powmod

        packing, n = self._packing(terms), secret.modulus
        square, offset, inverse = n * n, packing.offset, invert(secret.order, n)
        logs = ((powmod(c, secret.order, square) - 1) // n for c in from_rows(ciphertext[0]))
        return packing.unpack([(log * inverse + offset) % n for log in logs])

    def _packing(self, terms: int) -> Packing:
        bits = self.bits - 1
        packing = Packing.fit(range=self.range, precision=self.precision, terms=terms, bits=bits)
        return packing if self.packed else replace(packing, slots=1)


class ProductAdder:
    def __init__(self, modulus: mpz, width: int) -> None:
        self._modulus, self._width = modulus, width
        self._products: list[mpz] = []

    def add(self, ciphertext: Ciphertext) -> None:
        terms = from_rows(ciphertext[0])
        pairs = zip(self._products or [1] * len(terms), terms, strict=True)
        self._products = [product * term % self._modulus for product, term in pairs]

    def total(self) -> Ciphertext:
        return [to_rows(self._products, self._width)]
