"""A cell from its first round, or a checkpoint, to its last."""

import hashlib
import time
from base64 import b64encode
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from flray.cell.budget import limits_of_epsilon
from flray.cell.failures import blame
from flray.cell.onlookers import Onlookers
from flray.cell.setup import Setup
from flray.plugins.memory import MemoryWatch
from flray.simulation.federation import Federation
from flray.simulation.round import run_round
from flray.simulation.round_metrics import Record
from flray.state import checkpoint
from flray.workers import Workers

REVISION = 2
"""Raise it when a change outside the components alters results."""

UPDATES = "updates"
"""In a round's entry until it is stored: the file of its updates, if they are to be saved."""
INVERSION = "inversion"
"""In the entry of a round that a curious server attacked: its picture, as a PNG in base 64."""
CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.03  # of the time, at most, for a large state


class Progress(NamedTuple):
    record: dict[str, Any]
    """The round's `metrics` and its `clients`; the last has `final` too."""
    checkpoint: bytes | None


class Simulation:
    def __init__(
        self, setup: Setup, workers: Workers, crypto: Workers, shards: Workers | None = None
    ) -> None:
        # Components are lent their state, and another thread may be using the caller's config.
        setup = replace(setup, config=deepcopy(setup.config))
        self.federation = Federation(setup, workers, crypto, shards)
        if init := setup.config.init:
            self.federation.first_model = np.frombuffer(init.weights, np.float32).copy()
        self.state = self.federation.first_state()
        self._memories = MemoryWatch(setup.config.running_plugins())

    def run(self, resume_from: bytes | None = None) -> Iterator[Progress]:
        config, watch = self.federation.setup.config, self.federation.watch
        end = config.attack.until if isinstance(config.attack, Onlookers) else config.rounds
        if resume_from:
            self.state = self.state.restored(checkpoint.loads(resume_from))
        watch.lap()
        checkpoint_due = 0.0
        while self.state.round < end:
            with blame(f"the server in round {self.state.round + 1}"):
                self.state, record = run_round(self.federation, self.state)
            entry = self._entry(record, is_last=self.state.round == config.rounds)
            start = time.monotonic()
            due = start >= checkpoint_due or self.state.round == end or UPDATES in entry
            self._memories.check(at_any_cost=due)
            with watch.phase("record"):
                yield Progress(entry, checkpoint.dumps(self.state.as_tree()) if due else None)
            if due:
                now = time.monotonic()
                checkpoint_due = now + max(CHECKPOINT_SECONDS, (now - start) / CHECKPOINT_SHARE)

    def _entry(self, record: Record, is_last: bool) -> dict[str, Any]:
        """The round as the journal keeps it."""
        seconds = {f"seconds/{name}": spent for name, spent in self.federation.watch.lap().items()}
        metrics = {name: float(value) for name, value in (record.metrics | seconds).items()}
        entry = {"round": self.state.round, "metrics": metrics, "clients": record.clients}
        if record.inversion:
            entry[INVERSION] = b64encode(record.inversion).decode()
        if record.saved_updates:
            entry[UPDATES] = record.saved_updates
        if is_last:
            assert record.confusion is not None
            count = self.federation.server.parameters
            first, last = self.federation.first_model[:count], self.state.model[:count]
            entry["final"] = {
                "model_sha256": hashlib.sha256(self.state.model.data).hexdigest(),
                "diverged": not isfinite(metrics["loss"]) or record.nothing_finite,
                "unchanged": np.array_equal(first, last),
                "epsilon_flags": limits_of_epsilon(self.federation.setup),
                "confusion": record.confusion.tolist(),
                **({"client_hits": record.client_hits} if record.client_hits else {}),
            }
        return entry | {"time": time.time()}
