"""Symmetric homomorphic encryption (SHE), packed. Fast, and not secure."""

from __future__ import annotations

import secrets
import ssl
from dataclasses import dataclass
from math import ceil, log2
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import Field

from flray.crypto.base import Cipher, Ciphertext, Keys
from flray.crypto.limbs import LimbAdder, Multiplier, carry, digits_of, widen
from flray.crypto.packing import Packing, from_rows
from flray.crypto.primes import random_prime
from flray.errors import InputError

if TYPE_CHECKING:
    from gmpy2 import mpz

ROWS_IN_CACHE = 256


class PublicParameters(NamedTuple):
    k0: int
    k1: int
    k2: int
    modulus: mpz


@dataclass(frozen=True, repr=False)
class SecretKey:
    p: mpz
    q: mpz
    mask: mpz
    """L in the scheme's notation."""


class She(Cipher):
    """Enc(m) = rL + m + sp, Dec(c) = (c mod p) mod L. For studying cost: it is not secure.

    With s below q this equals (rL + m)(1 + r'p) mod pq, without the reduction.
    """

    name = "she"
    source = "Mahdikhani et al. 2020"
    warning = "SHE is not secure: it is here to reproduce PPBRFL. Use ckks to protect real data."

    k0: int = Field(2048, ge=256, le=8192, multiple_of=64)
    """Bits of the primes p and q."""
    k1: int = Field(960, ge=8)
    """Bits of a plaintext."""
    k2: int = Field(992, ge=16, multiple_of=8)
    """Bits of the secret L and of the noise r."""

    def check(self, terms: int) -> None:
        spare = ceil(log2(terms)) + 2
        if self.k2 < self.k1 + spare or self.k0 < 2 * self.k2 + spare:
            raise InputError(
                f"adding {terms} ciphertexts needs k2 >= k1 + {spare} and k0 >= 2 k2 + {spare}, "
                f"but (k0, k1, k2) is ({self.k0}, {self.k1}, {self.k2})."
            )
        self._packing(terms)

    def generate_keys(self) -> Keys:
        from gmpy2 import mpz

        p, q = random_prime(self.k0), random_prime(self.k0)
        mask = mpz(secrets.randbits(self.k2) | 1 << self.k2 - 1)
        return Keys(PublicParameters(self.k0, self.k1, self.k2, p * q), SecretKey(p, q, mask))

    def encrypt(self, secret: SecretKey, values: np.ndarray, terms: int) -> Ciphertext:
        packing, width = self._packing(terms), self.k0 // 16
        times_p, times_mask = Multiplier(secret.p), Multiplier(secret.mask)
        # Takes the packing's offset off the message, and borrows one L so that nothing is negative.
        correction = digits_of(secret.mask - packing.offset, width).astype(np.int64)
        messages = widen(packing.pack(values), 4).view("<u4")
        ciphertexts = np.empty((len(messages), 4 * width), np.uint8)
        for start in range(0, len(messages), ROWS_IN_CACHE):
            block = messages[start : start + ROWS_IN_CACHE]
            limbs = np.tile(correction, (len(block), 1))
            limbs[:, : block.shape[1]] += block
            times_mask.add_product(limbs, _random_rows(len(block), self.k2 // 8))
            times_p.add_product(limbs, _random_below(len(block), secret.q))
            ciphertexts[start : start + ROWS_IN_CACHE] = carry(limbs)
        return [ciphertexts]

    def adder(self, public: PublicParameters) -> LimbAdder:
        return LimbAdder()

    def decrypt(self, secret: SecretKey, ciphertext: Ciphertext, terms: int) -> np.ndarray:
        packing = self._packing(terms)
        p, mask, offset = secret.p, secret.mask, packing.offset
        return packing.unpack([(c % p + offset) % mask for c in from_rows(ciphertext[0])])

    def _packing(self, terms: int) -> Packing:
        return Packing.fit(range=self.range, precision=self.precision, terms=terms, bits=self.k1)


def _random_rows(count: int, width: int) -> np.ndarray:
    # OpenSSL's generator is seeded by the operating system, and several times faster in bulk.
    return np.frombuffer(bytearray(ssl.RAND_bytes(count * width)), np.uint8).reshape(count, width)


def _random_below(count: int, bound: mpz) -> np.ndarray:
    """Uniform numbers whose top word is below the bound's."""
    rows = _random_rows(count, bound.bit_length() // 8)
    top, limit = rows.view("<u8")[:, -1], np.uint64(int(bound >> bound.bit_length() - 64))
    while len(over := np.flatnonzero(top >= limit)):
        top[over] = _random_rows(len(over), 8).view("<u8").ravel()
    return rows
