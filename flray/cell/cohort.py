"""Who is malicious, and who takes part in each round."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from flray.config.clients import Clients
from flray.privacy.secret import Secret
from flray.randomness import stream

DRAWN_AT_ONCE = 256


class Cohort(NamedTuple):
    sampled: list[int]
    present: list[int]
    """The sampled clients that neither dropped out nor missed the deadline."""
    attackers: dict[int, int]
    """The sampled clients that attack in this round, each with its rank among all attackers."""
    late: frozenset[int] = frozenset()


def attackers_of(clients: Clients, seed: int) -> np.ndarray:
    """The ids of the malicious clients, in order."""
    if isinstance(clients.attackers, tuple):
        return np.array(clients.attackers, np.int64)
    # A prefix of one permutation: a larger share of attackers includes a smaller one's.
    return np.sort(stream(seed, "attackers").permutation(clients.count)[: clients.attacker_count])


class Population:
    """Depends on the seed and `clients` alone, so all cells of a seed meet the same clients."""

    def __init__(self, clients: Clients, seed: int, independently: Secret | None = None) -> None:
        """With a secret, each client takes part by its own chance: Poisson sampling, which lowers
        epsilon only while nobody can tell who did."""
        self._clients, self._is_independent = clients, independently is not None
        self._draws = independently or Secret(seed)
        self.attackers = attackers_of(clients, seed)
        self.ranks = {client: rank for rank, client in enumerate(self.attackers.tolist())}
        self._honest = np.delete(np.arange(clients.count), self.attackers)

    def sample(self, round: int) -> list[int]:
        """The clients that the server asks to train in this round, in the order of their ids."""
        if (clients := self._clients).sampled == clients.count:
            return list(range(clients.count))
        rng = self._draws.stream("sampling", round)
        if self._is_independent:
            size = rng.binomial(clients.count, clients.sampled / clients.count)
            sampled = rng.choice(clients.count, size, replace=False)
        elif clients.malicious_per_round is None:
            sampled = rng.choice(clients.count, clients.sampled, replace=False)
        else:
            honest = clients.sampled - clients.malicious_per_round
            sampled = np.r_[
                rng.choice(self.attackers, clients.malicious_per_round, replace=False),
                rng.choice(self._honest, honest, replace=False),
            ]
        return np.sort(sampled).tolist()

    def queue(self, round: int) -> Iterator[int]:
        """All clients in a random order, shuffled only as far as it is read."""
        rng, moved = self._draws.stream("sampling", round), dict[int, int]()
        for left in range(self._clients.count, 0, -DRAWN_AT_ONCE):
            lasts = np.arange(max(left - DRAWN_AT_ONCE, 0), left)[::-1]
            for last, place in zip(lasts.tolist(), rng.integers(lasts + 1).tolist(), strict=True):
                yield moved.get(place, place)
                moved[place] = moved.get(last, last)

    def attackers_among(self, clients: list[int], attacked: bool) -> dict[int, int]:
        return {c: self.ranks[c] for c in clients if c in self.ranks} if attacked else {}

    def cohort(self, sampled: list[int], round: int, attacked: bool) -> Cohort:
        """Draws which of these clients drop out."""
        attackers = self.attackers_among(sampled, attacked)
        if not (dropout := self._clients.dropout):
            return Cohort(sampled, list(sampled), attackers)
        stays = self._draws.stream("dropout", round).random(len(sampled)) >= dropout
        return Cohort(sampled, list(compress(sampled, stays)), attackers)
