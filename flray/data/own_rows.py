"""Gives each client rows of its own to be scored on, from the test set or the holdout."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flray.data.natural import NOBODY, stable_order


@dataclass(frozen=True)
class OwnRows:
    """All clients' rows in one array, by client."""

    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def owned(
        cls, rows: np.ndarray, owners: np.ndarray, clients: int, rng: np.random.Generator
    ) -> Self:
        """Each client's are shuffled, since a model may normalise by its batch's statistics."""
        order = rng.permutation(np.flatnonzero(owners != NOBODY))
        order = order[stable_order(owners[order])]
        return cls(rows[order], np.r_[0, np.bincount(owners[order], minlength=clients).cumsum()])

    def of(self, client: int) -> np.ndarray:
        return self.rows[self.starts[client] : self.starts[client + 1]]

    def of_all(self, are_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the clients that this mask marks, and the client of each."""
        owners = np.repeat(np.arange(len(are_wanted)), np.diff(self.starts))
        return self.rows[are_wanted[owners]], owners[are_wanted[owners]]


def deal(
    strata: np.ndarray, held: np.ndarray, holders: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """An owner for each row, so that every client has of each stratum the share that it trains on.

    `held` and `holders` are the stratum and the client of each training row, ordered by client. A
    client's count is its exact share, rounded up or down. A stratum that nobody holds has no owner.
    """
    count = max(strata.max(initial=0), held.max()) + 1
    wanted, had = np.bincount(strata, minlength=count), np.bincount(held, minlength=count)
    order = rng.permutation(len(strata))
    own = strata[order := order[stable_order(strata[order])]]
    # A stratum's rows lie evenly spaced along its training rows, and go to their holders.
    ranks = np.arange(len(own)) - (wanted.cumsum() - wanted)[own]
    steps = (ranks * had[own] + rng.integers(had.clip(1))[own]) // wanted[own]
    places = ((had.cumsum() - had)[own] + steps)[had[own] > 0]
    owners = np.full(len(strata), NOBODY)
    owners[order[had[own] > 0]] = holders[stable_order(held)][places]
    return owners


def for_the_rest(
    owners: np.ndarray,
    strata: np.ndarray,
    held: np.ndarray,
    holders: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """One row, which is another's too, for each client that `deal` has left out, and those clients.

    It is of the stratum of one of the client's training rows.
    """
    sizes = np.bincount(strata, minlength=held.max() + 1)
    lacking = rng.permutation(np.flatnonzero(~np.isin(holders, owners) & (sizes[held] > 0)))
    clients, firsts = np.unique(holders[lacking], return_index=True)
    own = held[lacking[firsts]]
    return stable_order(strata)[(sizes.cumsum() - sizes)[own] + rng.integers(sizes[own])], clients
