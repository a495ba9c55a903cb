"""Records a round's metrics and scores, and after the last round how the cell ended."""

import hashlib
import time
from base64 import b64encode
from dataclasses import dataclass, field
from math import isfinite
from statistics import fmean
from typing import Any

import numpy as np

from flray.cell.budget import limits_of_epsilon
from flray.cell.setup import Setup
from flray.privacy.scoring import Leak, picture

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
    details: dict[str, np.ndarray] = field(default_factory=dict)
    """What the task's analysis keeps of an evaluation, for a finished cell's files."""
    saved_updates: bytes | None = None
    inversion: bytes | None = None
    """A PNG of true, recovered and decoy images."""

    def add_scores(self, scores: dict[str, float], details: dict[str, np.ndarray]) -> None:
        self.metrics |= scores
        self.details = details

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
        return {
            **{name: values.tolist() for name, values in self.details.items()},
            "model_sha256": hashlib.sha256(model.data).hexdigest(),
            "diverged": not isfinite(self.metrics["loss"]) or self.nothing_finite,
            "unchanged": is_unchanged,
            "epsilon_flags": limits_of_epsilon(setup),
        }
