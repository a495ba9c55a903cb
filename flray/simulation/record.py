"""What is kept of a round: its metrics, its scores, and after the last round the cell's end."""

import hashlib
import time
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from statistics import fmean
from typing import Any

import numpy as np

from flray.cell.budget import limits_of_epsilon
from flray.cell.setup import Setup
from flray.evaluation.scoring import Batch, Tally, evaluate
from flray.privacy.scoring import Leak, picture
from flray.state.base import State

UPDATES = "updates"
"""In a round's entry until it is stored: the file of its updates, if they are to be saved."""
INVERSION = "inversion"
"""In the entry of a round that a curious server attacked: its picture, as a PNG in base 64."""

ClientRow = dict[str, Any]


@dataclass
class RoundRecord:
    metrics: dict[str, float]
    clients: list[ClientRow]
    """A row for each sampled client."""
    nothing_finite: bool
    stepped_from: np.ndarray
    """The model before the server's step."""
    confusion: np.ndarray | None = None
    client_hits: list[int] | None = None
    """Each natural client's right answers on its own test rows."""
    saved_updates: bytes | None = None
    inversion: bytes | None = None
    """A PNG of true, recovered and decoy images."""

    def add_scores(
        self, setup: Setup, state: State, run: Callable[[list[Batch]], list[Tally | None]]
    ) -> None:
        scores, self.confusion, self.client_hits = evaluate(setup, run, bool(state.holdout))
        self.metrics |= scores

    def add_leaks(self, leaks: list[Leak]) -> None:
        """There are none in a round in which the server was shown nothing of an honest client."""
        if leaks:
            self.metrics["inversion/ssim"] = fmean(leak.ssim for leak in leaks)
            self.metrics["inversion/decoy_ssim"] = fmean(leak.decoy_ssim for leak in leaks)
            self.inversion = picture(leaks)

    def entry(self, round: int, seconds: dict[str, float]) -> dict[str, Any]:
        """The round as the journal keeps it."""
        timings = {f"seconds/{name}": spent for name, spent in seconds.items()}
        metrics = {name: float(value) for name, value in (self.metrics | timings).items()}
        entry = {"round": round, "metrics": metrics, "clients": self.clients, "time": time.time()}
        if self.inversion:
            entry[INVERSION] = b64encode(self.inversion).decode()
        if self.saved_updates:
            entry[UPDATES] = self.saved_updates
        return entry

    def final(self, setup: Setup, model: np.ndarray, is_unchanged: bool) -> dict[str, Any]:
        """What the last round's entry says of the whole cell."""
        assert self.confusion is not None
        return {
            "model_sha256": hashlib.sha256(model.data).hexdigest(),
            "diverged": not isfinite(self.metrics["loss"]) or self.nothing_finite,
            "unchanged": is_unchanged,
            "epsilon_flags": limits_of_epsilon(setup),
            "confusion": self.confusion.tolist(),
            **({"client_hits": self.client_hits} if self.client_hits else {}),
        }
