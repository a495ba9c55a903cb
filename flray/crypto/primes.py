"""Random primes for the ciphers' keys."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gmpy2 import mpz


def random_prime(bits: int) -> mpz:
    """A prime with its top two bits set, so that a product of two has exactly twice the bits."""
    from gmpy2 import next_prime  # imported on use, so that cells in the clear run without it

    while (prime := next_prime(secrets.randbits(bits) | 3 << bits - 2)).bit_length() != bits:
        pass
    return prime
