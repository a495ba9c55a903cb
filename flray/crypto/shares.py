"""Additive shares mod 2^64, and inner products of shared rows by Beaver's triples.

With a shared random matrix A and shares of AA', the servers open E = U - A, which is uniform.
Then UU' = EE' + EA' + AE' + AA' is linear in what is shared.
"""

import ssl
from math import prod
from typing import NamedTuple

import numpy as np

LONGEST = 2.0**31
"""The greatest norm of a row in fixed point. Inner products then stay near 2^62, which is half of
what a signed word holds."""
LARGEST_SUM = 2.0**62
BLOCK_WORDS = 1 << 17  # of a matrix, so that two stay in the cache


class FixedPoint(NamedTuple):
    """How real values become integers: they are multiplied by `scale` and rounded."""

    scale: float
    bound: float
    """The greatest norm that a row may have."""


class Triple(NamedTuple):
    """One server's shares of A and of AA'."""

    mask: np.ndarray
    products: np.ndarray


def random_words(*shape: int) -> np.ndarray:
    """Uniform 64-bit words from the operating system's randomness. No result depends on them."""
    return np.frombuffer(ssl.RAND_bytes(8 * prod(shape)), np.uint64).reshape(shape)


def to_words(values: np.ndarray) -> np.ndarray:
    """The nearest whole numbers, in two's complement."""
    return np.rint(values).astype(np.int64).view(np.uint64)


def split(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = random_words(*words.shape)
    return first, words - first


def join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The signed numbers that two shares stand for."""
    return (first + second).view(np.int64)


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right.T` mod 2^64. For integers, einsum is twice as fast as matmul."""
    total, width = np.zeros((len(left), len(right)), np.uint64), BLOCK_WORDS // len(left) + 64
    for start in range(0, left.shape[1], width):
        block = slice(start, start + width)
        total += np.einsum("id,jd->ij", left[:, block], right[:, block])
    return total


def deal_triple(rows: int, columns: int) -> tuple[Triple, Triple]:
    masks = random_words(rows, columns), random_words(rows, columns)
    mask = masks[0] + masks[1]
    first, second = map(Triple, masks, split(products(mask, mask)))
    return first, second


def share_of_products(side: int, masked: np.ndarray, triple: Triple) -> np.ndarray:
    """One server's share of UU', from the opened U - A."""
    mixed = products(masked, triple.mask)
    share = mixed + mixed.T + triple.products
    return share if side else share + products(masked, masked)
