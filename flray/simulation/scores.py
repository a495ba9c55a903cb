"""Has the workers score the models that a cell's honest clients would use."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from flray.evaluation.nodes import mean_over_nodes
from flray.evaluation.personal import PersonalScores
from flray.evaluation.scoring import Scores, evaluate
from flray.simulation.federation import Federation
from flray.state.base import State


class CellScores:
    """Scores the global model, the clients' personal ones, or those of a protocol's nodes."""

    def __init__(self, federation: Federation) -> None:
        self._setup, self._workers = federation.setup, federation.clients
        keeps_layers = bool(federation.server.layout.kept)
        is_personal = keeps_layers or self._setup.config.algorithm.has_own_model
        self._personal = PersonalScores(self._setup, keeps_layers) if is_personal else None

    def __call__(self, state: State, nodes: Mapping[int, np.ndarray]) -> Scores:
        """`nodes` has each node's whole model, if there is no global one that all of them use."""
        setup, workers, was_read = self._setup, self._workers, bool(state.holdout)
        run_own = partial(workers.evaluate_own, state)
        if self._personal and (found := self._personal(state.clients, was_read, run_own)):
            return found
        scores, details = evaluate(setup, partial(workers.evaluate, state), was_read)
        if honest := {node: own for node, own in nodes.items() if setup.analysis.is_honest[node]}:
            return mean_over_nodes(setup, workers.evaluate_nodes(state, honest), details)
        return scores, details
