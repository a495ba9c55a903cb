"""The clients that a data set itself names: hospitals, writers, devices."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flray.errors import InputError

log = logging.getLogger(__name__)

NOBODY = -1


class NaturalClients(NamedTuple):
    names: tuple[str, ...]
    train: np.ndarray
    """Each training row's client, as an index into `names`."""
    test: np.ndarray | None
    """The same for the test rows, if known. It is NOBODY for a client with no training row."""

    def digest(self) -> bytes:
        digest = hashlib.sha256(repr(self.names).encode())
        for owners in (self.train, self.test):
            digest.update(b"" if owners is None else owners.data)
        return digest.digest()


def clients_from_codes(
    names: Sequence[str], train: np.ndarray, test: np.ndarray | None
) -> NaturalClients:
    """Builds them from indices into `names`. Clients are numbered in the order of names."""
    present = np.flatnonzero(np.bincount(train, minlength=len(names))).tolist()
    present.sort(key=lambda index: _as_people_sort(names[index]))
    number = np.full(len(names), NOBODY)
    number[present] = np.arange(len(present))
    kept = tuple(names[index] for index in present)
    spellings = Counter(name.casefold() for name in kept)
    if twins := [name for name in kept if spellings[name.casefold()] > 1]:
        log.warning("'%s' and '%s' differ only in letter case, and are two clients.", *twins[:2])
    if test is not None and (strangers := np.flatnonzero(number[test] == NOBODY)).size:
        log.warning(
            "%s test rows belong to clients with no training row, such as '%s'. They count in the "
            "overall scores alone.",
            *(f"{len(strangers):,}", names[test[strangers[0]]]),
        )
        test = test if len(strangers) < len(test) else None
    return NaturalClients(kept, number[train], None if test is None else number[test])


def clients_from_names(train: np.ndarray, test: np.ndarray | None) -> NaturalClients:
    """Builds them from the name of each row's client."""
    parts = [part for part in (train, test) if part is not None]
    names, codes = np.unique(np.concatenate(parts), return_inverse=True)
    return clients_from_codes(
        names.tolist(), codes[: len(train)], None if test is None else codes[len(train) :]
    )


def as_names(values: np.ndarray, key: str) -> np.ndarray:
    if values.dtype.kind == "f":
        if not np.isfinite(values).all() or (values % 1).any():
            raise InputError("holds fractions or NaN. Give names or whole numbers.", key)
        values = values.astype(np.int64)
    is_bytes = values.dtype.kind == "S"
    return np.strings.strip(np.strings.decode(values, "utf-8") if is_bytes else values.astype(str))


def _as_people_sort(name: str) -> tuple[str, str]:
    """A sort key by which `site 2` comes before `site 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def rows_to_test(
    classes: np.ndarray, clients: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Whether each row is tested on: `fraction` of each client's, spread evenly over its classes.

    Every client and every class keeps a row to train on.
    """
    strata = classes if clients is None else clients * (classes.max() + 1) + classes
    shuffled = rng.permutation(len(classes))
    order = shuffled[stable_order(strata[shuffled])]
    # Every so-manyth row is taken. With one start for all, small clients would favour one class.
    steps = np.arange(len(order)) * fraction
    if clients is None:
        steps += 1e-9
    else:
        steps += np.repeat(rng.random(clients.max() + 1), np.bincount(clients))
    is_test = np.zeros(len(order), bool)
    is_test[order[np.floor(steps + fraction) > np.floor(steps)]] = True
    for owners in (classes,) if clients is None else (classes, clients):
        sizes = np.bincount(owners)
        is_used_up = np.bincount(owners[is_test], minlength=len(sizes)) == sizes
        if is_used_up.any():
            first = first_rows(owners)
            is_test[first] &= ~is_used_up[owners[first]]
    if not is_test.any():
        raise InputError(f"of {len(order)} rows leaves none to test on. Raise it.", "test_fraction")
    return is_test


def first_rows(owners: np.ndarray) -> np.ndarray:
    """The index of each owner's first row, in the owners' order."""
    first = np.full(owners.max() + 1, len(owners))
    np.minimum.at(first, owners, np.arange(len(owners)))
    return first[first < len(owners)]


def stable_order(owners: np.ndarray) -> np.ndarray:
    """Gives the result of a stable `argsort` in a fifth of its time."""
    bits = len(owners).bit_length()
    keys = owners.astype(np.int64) << bits
    keys |= np.arange(len(owners))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys
