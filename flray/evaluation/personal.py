"""Scores each honest client's personal model on that client's own rows.

The results of all clients are pooled, so every row counts once, as it does for a global model.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flray.algorithms.personal import KEPT, load_own_model
from flray.cell.scored_rows import own_holdout, own_tests
from flray.cell.setup import Setup
from flray.component import Memory
from flray.data.natural import NaturalClients
from flray.data.own_rows import OwnRows
from flray.evaluation.scoring import BatchResult, Scorer, Scores, concluded, joined
from flray.state.memory import bytes_in

UNTRAINED = "clients/untrained"
"""The metric that counts the honest clients that are left out since they have no model yet."""
ROWS_IN_A_CALL, MODELS_IN_A_CALL, BYTES_IN_A_CALL = 2500, 256, 128 << 20


class OwnModel(NamedTuple):
    """A model, as what a client remembers, with the rows that it is scored on."""

    memory: Memory
    tests: np.ndarray
    held_out: np.ndarray


Totals = dict[str, BatchResult]
"""The results by the name of their set: `test`, `holdout` or an attack's goal."""


def tally_own(
    setup: Setup, scorer: Scorer, model: Tensor, shared: Memory, models: list[OwnModel]
) -> Totals:
    """Runs on a worker. `model` is the global one, and `shared` is the algorithm's state."""
    by_set = defaultdict(list)
    for memory, tests, held_out in models:
        load_own_model(scorer.network, setup.config.algorithm, model, shared, memory)
        for name, result in scorer.tally_rows(tests, held_out):
            by_set[name].append(result)
    return {name: joined(results) for name, results in by_set.items()}


class PersonalScores:
    """A client that has never trained uses the global model.

    Where layers stay with the clients that model is not whole, so such a client is left out. Its
    untrained layers would hide the harm of any attack.
    """

    def __init__(self, setup: Setup, keeps_layers: bool) -> None:
        self._setup, self._keeps_layers = setup, keeps_layers
        self._tests, self._holdout = own_tests(setup), cache(partial(own_holdout, setup))

    def __call__(
        self,
        memories: Mapping[int, Memory],
        holdout_was_read: bool,
        run: Callable[[list[list[OwnModel]]], list[Totals]],
    ) -> Scores | None:
        """None if no honest client has a test row. `run` has the workers tally each list."""
        is_honest, holdout = self._setup.analysis.is_honest, self._holdout(holdout_was_read)
        trained = sorted(client for client in memories if is_honest[client])
        models = [
            OwnModel(self._needed(memories[c]), self._tests.of(c), holdout.of(c)) for c in trained
        ]
        owners = np.repeat(np.array(trained, np.int64), [len(each.tests) for each in models])
        is_new = is_honest.copy()
        is_new[trained] = False
        left_out = int(is_new.sum()) if self._keeps_layers else 0
        if not (self._keeps_layers and len(owners)):
            others, their_owners = self._on_the_global_model(is_new, holdout)
            models, owners = models + others, np.r_[owners, their_owners]
        if not len(owners):
            return None
        by_set = defaultdict(list)
        for totals in run(list(_calls(models))):
            for name, result in totals.items():
                by_set[name].append(result)
        scores, details = self._concluded(by_set, np.concatenate([m.tests for m in models]), owners)
        return scores | ({UNTRAINED: left_out} if self._keeps_layers else {}), details

    def _needed(self, memory: Memory) -> Memory:
        return memory if self._setup.config.algorithm.has_own_model else {KEPT: memory[KEPT]}

    def _on_the_global_model(
        self, are_wanted: np.ndarray, holdout: OwnRows
    ) -> tuple[list[OwnModel], np.ndarray]:
        """These clients are scored together, since there may be a million of them."""
        (tests, owners), (held_out, _) = self._tests.of_all(are_wanted), holdout.of_all(are_wanted)
        count = -(-max(len(tests), len(held_out)) // ROWS_IN_A_CALL)
        parts = [np.array_split(rows, count) if count else [] for rows in (tests, held_out)]
        return [OwnModel({}, *rows) for rows in zip(*parts, strict=True)], owners

    def _concluded(
        self, by_set: dict[str, list[BatchResult]], rows: np.ndarray, owners: np.ndarray
    ) -> Scores:
        """To the task's analysis these rows are a test set whose clients the data names."""
        usual, data = self._setup.analysis, self._setup.dataset
        analysis = replace(
            usual,
            dataset=replace(data, x_test=data.x_test[rows], y_test=data.y_test[rows]),
            natural=NaturalClients(usual.client_names, owners[:0], owners),
        )
        task, in_order = self._setup.config.task, np.arange(len(rows))
        scores, details = concluded(task, analysis, by_set, in_order)
        if (by_client := analysis.by_client(details)) is not None:
            counts = np.diff(self._tests.starts)
            details |= {"by_client": by_client, "client_tests": counts}
        return scores, details


def _calls(models: list[OwnModel]) -> Iterator[list[OwnModel]]:
    """Groups the models into calls, whatever the number of workers, so sums keep their order."""
    call, rows, size = list[OwnModel](), 0, 0
    for model in (each for each in models if len(each.tests) or len(each.held_out)):
        call.append(model)
        rows, size = rows + len(model.tests), size + bytes_in(model.memory)
        if rows >= ROWS_IN_A_CALL or len(call) >= MODELS_IN_A_CALL or size >= BYTES_IN_A_CALL:
            yield call
            call, rows, size = [], 0, 0
    if call:
        yield call
