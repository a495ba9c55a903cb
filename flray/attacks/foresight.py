"""What attackers can try things on before they send: a copy of the server, and their own data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Protocol

from torch import Tensor

from flray.attacks.line import Line
from flray.component import Memory
from flray.data.dataset import DataShape, Samples
from flray.defenses.base import Aggregate
from flray.defenses.context import Report
from flray.errors import CellError
from flray.tasks.base import Task

MOST_SAMPLES_CLAIMED = 10**12


@dataclass(frozen=True)
class Claim:
    """What an attacker reports in place of the truth. What is left out is reported truly."""

    samples: int | None = None
    cosine: float | None = None
    norm: float | None = None

    def __post_init__(self) -> None:
        samples, cosine, norm = self.samples, self.cosine or 0.0, self.norm or 0.0
        is_count = samples is None or (1 <= samples <= MOST_SAMPLES_CLAIMED and not samples % 1)
        if not (is_count and -1 <= cosine <= 1 and isfinite(norm) and norm >= 0):
            raise CellError(
                "a claim needs a whole number of samples from 1 to 10^12, a cosine from -1 to 1 "
                f"and a finite norm of 0 or more, but is {self}."
            )

    def in_place_of(self, truth: Report, samples_are_asked: bool) -> Report:
        """An update that is not finite is dropped, whatever its sender claims."""
        claimed = vars(self) | ({} if samples_are_asked else {"samples": None})
        changes = {name: value for name, value in claimed.items() if value is not None}
        return replace(truth, **changes) if changes and isfinite(truth.norm) else truth


class ServerFork(Protocol):
    """A copy of the server that attackers can play rounds on. Stepping it leaves it as it is."""

    @property
    def model(self) -> Tensor:
        """Its trainable parameters."""

    @property
    def others(self) -> Tensor:
        """The updates that the other clients send it, one a row."""

    @property
    def reports(self) -> list[Report]:
        """What those clients report."""

    @property
    def decision(self) -> Aggregate | None:
        """What its defence decided in its last step, as `simulate` gives it."""

    @property
    def remembers(self) -> bool:
        """Whether its defence has kept anything from earlier rounds."""

    @property
    def standing(self) -> float | None:
        """The attackers' chance of being asked in its next round, over that in the real one.

        It is None where nothing that they do can change it.
        """

    def simulate(
        self, updates: Tensor, claims: Sequence[Claim] | None = None, draw: int = 0
    ) -> Aggregate:
        """What its defence would decide. Each `draw` gives it other random numbers."""

    def line(self, origin: Tensor, direction: Tensor) -> Line:
        """Simulates all attackers sending origin + t x direction, for any t."""

    def step(
        self,
        updates: Tensor,
        others: Tensor | None = None,
        claims: Sequence[Claim] | None = None,
        draw: int = 0,
    ) -> "ServerFork":
        """The server after a round in which the attackers send `updates`.

        That takes the defence and its steps, the algorithm's server half and the optimiser. The
        same clients take part, as far as the server still asks them, and they send `others`, or
        else what they sent before.
        """

    def meeting(self, others: Tensor) -> "ServerFork":
        """The same server, to which the other clients send these updates and true reports."""


class AttackerData(Protocol):
    """The clean samples of a round's attackers. A `model` is a vector of trainable parameters."""

    @property
    def shape(self) -> DataShape:
        """The shape of a sample."""

    @property
    def task(self) -> Task:
        """What the federation learns."""

    @property
    def has_personal_models(self) -> bool:
        """Whether clients are scored on models of their own, and not on the global one."""

    def sample(self, draw: int = 0) -> Samples:
        """A few batches of them. Each round and each `draw` gives others."""

    def outputs(self, model: Tensor, samples: Samples) -> list[tuple[Tensor, Tensor]]:
        """The model's outputs for these samples, with their labels, a batch at a time."""

    def gradient(self, model: Tensor, samples: Samples) -> Tensor:
        """That of the task's mean loss on these samples."""

    def train(self, model: Tensor, place: int, draw: int, memory: Memory) -> tuple[Tensor, Memory]:
        """An honest update on the data of the attacker in this place, and its next state.

        It takes as many steps as the attackers do on average. Each `draw` gives other batches.
        """

    def fit(self, model: Tensor, samples: Samples) -> Tensor:
        """The update of a client that has these samples, and takes part for the first time."""
