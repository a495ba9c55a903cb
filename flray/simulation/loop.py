"""Runs a cell from its first round, or from a checkpoint, to its last."""

import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from flray.attacks.finding import FINDING
from flray.cell.failures import blame
from flray.cell.setup import Setup, first_state
from flray.plugins.memory import MemoryWatch
from flray.simulation.federation import Federation
from flray.simulation.peers import Peers
from flray.simulation.record import UPDATES
from flray.simulation.scores import CellScores
from flray.state.base import STORED_AS, State
from flray.state.checkpoint import CheckpointWriter
from flray.state.memory import next_memory
from flray.workers import Pools

REVISION = 2
"""Raise it when a change outside the components alters results."""

CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.03  # of the time, at most, for a large state


class Progress(NamedTuple):
    record: dict[str, Any]
    """The round's `metrics` and its `clients`; the last has `final` too."""
    checkpoint: bytes | None
    """It may need parts that came with earlier ones, as `state/checkpoint.py` says."""


class Simulation:
    def __init__(self, setup: Setup, pools: Pools) -> None:
        # Components are lent their state, and another thread may be using the caller's config.
        self.setup = replace(setup, config=deepcopy(setup.config))
        self.federation = (Peers if setup.config.gossip else Federation)(self.setup, pools)
        self.state = first_state(self.setup.config, self.federation.first_model)
        self._scores = CellScores(self.federation)
        self._memories = MemoryWatch(self.setup.config.running_plugins())

    def run(self, resume_from: bytes | None = None, until: int | None = None) -> Iterator[Progress]:
        """With `until` it pauses after that round, with a checkpoint."""
        end, watch = until or self.setup.config.rounds, self.federation.watch
        writer = CheckpointWriter(STORED_AS.values())
        if resume_from:
            self.state = State.from_tree(writer.resume(resume_from))
        watch.lap()
        checkpoint_due = 0.0
        while self.state.round < end:
            with blame(f"the server in round {self.state.round + 1}"):
                self.state, entry = self._round(self.state)
            start = time.monotonic()
            due = start >= checkpoint_due or self.state.round == end or UPDATES in entry
            self._memories.check(at_any_cost=due)
            with watch.phase("record"):
                yield Progress(entry, writer.dumps(self.state.as_tree()) if due else None)
            if due:
                now = time.monotonic()
                checkpoint_due = now + max(CHECKPOINT_SECONDS, (now - start) / CHECKPOINT_SHARE)

    def _round(self, state: State) -> tuple[State, dict[str, Any]]:
        federation, config = self.federation, self.setup.config
        state, record = federation.play(state)
        is_last = state.round == config.rounds
        if is_last or state.round % config.evaluation.every == 0:
            with federation.watch.phase("evaluate"):
                record.add_scores(*self._scores(state, state.node_models))
        entry = record.entry(state.round, federation.watch.lap())
        if is_last:
            count = federation.server.layout.parameters
            is_unchanged = np.array_equal(federation.first_model[:count], state.model[:count])
            entry["final"] = record.final(self.setup, state.model, is_unchanged)
            with next_memory(config.attack, state.attack):
                if finding := config.attack.explain():
                    entry["final"][FINDING] = asdict(finding)
        return state, entry
