"""What passes between a cell and the workers that play its clients."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flray.component import Memory
from flray.defenses.context import Report
from flray.privacy.noise import Protection
from flray.state.base import State
from flray.transports.held import Place


@dataclass(frozen=True)
class TrainOrder:
    state: State
    """With only what these clients need, and no model, which travels once for all workers."""
    clients: list[int]
    attackers: dict[int, int]
    """Those of `clients` that attack in this round, with their ranks."""
    sum_over: int | None
    """The round's total of samples, if honest updates are to be summed where they are made."""
    protection: Protection | None = None
    """Under differential privacy."""
    watched: Collection[int] = ()
    """The clients whose updates a curious server attacks."""


@dataclass
class Outcome:
    """One client's round, as it really was."""

    report: Report
    loss: float | None = None
    row: int | None = None
    """Its place among the updates that came back with it; None if it went into a sum."""
    metrics: dict[str, float] = field(default_factory=dict)
    client_state: Memory = field(default_factory=dict)
    attacker_state: Memory = field(default_factory=dict)
    copy: np.ndarray | None = None
    """Of an update that is watched, or that went into a sum in a round whose updates are saved."""


class Trained(NamedTuple):
    outcomes: list[Outcome]
    partial_sum: np.ndarray | None

    @property
    def senders(self) -> list[int]:
        return [outcome.report.client for outcome in self.outcomes]


@dataclass(frozen=True)
class CraftOrder:
    state: State
    attackers: dict[int, Place | None]
    """None for one that has not trained."""
    honest: dict[int, Place]
    honest_reports: list[Report]
    """Of all honest clients, also those whose update went into a sum."""


class Crafted(NamedTuple):
    truths: list[Report]
    claims: list[Report]
    alignments: dict[int, float]
    """Each update's cosine with the mean of the other honest updates."""
    attack_state: Memory
    metrics: dict[str, float]

    @property
    def senders(self) -> list[int]:
        return [truth.client for truth in self.truths]
