"""Whom the server asks to train: the cell's selection, as the defence steers it."""

from dataclasses import dataclass, replace
from operator import index

import numpy as np

from flray.arithmetic.kernels import shares
from flray.config.schema import Config
from flray.defenses.context import Report
from flray.errors import CellError
from flray.plugins.memory import reading_only
from flray.randomness import stream
from flray.selection.base import SelectionContext, steered_weights
from flray.server.decision import Decision
from flray.state.base import State
from flray.state.memory import next_memory

ONLY_IN_OBSERVE = "while it chooses, where that is lost. Write to it in `observe`."
MOST_ITERATIONS = 100


@dataclass(frozen=True)
class Roster:
    """Chooses clients from a `State` alone, so a fork has its own bans. It knows no attacker."""

    config: Config
    counted: np.ndarray
    """How many samples each client counts for."""

    def ask(self, state: State, rng: np.random.Generator) -> tuple[list[int], dict[str, float]]:
        """A round's clients in the order of their ids, and what the selection has logged."""
        selection, context = self.config.selection, self._context(state, rng)
        with reading_only(selection, state.selection, selection.writes_in_place, ONLY_IN_OBSERVE):
            ids = sorted(map(index, selection.choose(context)))
        count, wanted = len(self.counted), context.wanted
        if len(set(ids)) < len(ids) or len(ids) > wanted or not all(0 <= c < count for c in ids):
            raise CellError(
                f"{selection.title}.choose must give at most {wanted} different clients, with ids "
                f"from 0 to {count - 1}."
            )
        return [client for client in ids if context.steering[client]], _logged(context)

    def after(
        self,
        state: State,
        reports: list[Report],
        decision: Decision,
        rng: np.random.Generator,
        donated: bool,
    ) -> tuple[State, dict[str, float]]:
        """The state once the defence has steered and the selection has seen the round."""
        selection = self.config.selection
        if steering := decision.context.steering:
            self._check(steering)
            merged = state.steering | steering
            state = replace(state, steering={c: w for c, w in merged.items() if w != 1})
        if not selection.observes_rounds:
            return state, {}
        weights = None if decision.skipped else decision.weights
        given = None if weights is None else shares(weights).tolist()
        context = self._context(state, rng)
        with next_memory(selection, state.selection, donated) as memory:
            selection.observe(list(reports), given, context)
        return replace(state, selection=memory), _logged(context)

    def weights(self, state: State) -> np.ndarray:
        """Each client's weight of being asked, from 0 to 1. A selection's `choose` is not in it."""
        selection = self.config.selection
        context = self._context(state, stream(self.config.seed, "selection weights", state.round))
        with reading_only(selection, state.selection, selection.writes_in_place, ONLY_IN_OBSERVE):
            return steered_weights(selection, context)

    def chances(self, state: State) -> np.ndarray:
        """About how likely each client is to be asked, by those weights (Rosén 1997)."""
        weights, wanted = self.weights(state), self.config.clients.sampled
        if np.count_nonzero(weights) <= wanted:
            return (weights > 0).astype(float)
        # A race at these rates has ended, by Newton's method, when so many are expected to be in.
        time = wanted / weights.sum()
        for _ in range(MOST_ITERATIONS):
            chances = -np.expm1(-time * weights)
            if (missing := wanted - chances.sum()) < 1e-3:
                break
            time += missing / (weights * (1 - chances)).sum()
        return chances

    def _check(self, steering: dict[int, float]) -> None:
        defense, count = self.config.defense, len(self.counted)
        if not 0 <= min(steering) <= max(steering) < count:
            raise CellError(
                f"{defense.title} can steer only clients with ids from 0 to {count - 1}. Behind a "
                "step that merges senders, `context.clients` are not clients."
            )

    def _context(self, state: State, rng: np.random.Generator) -> SelectionContext:
        steering, samples = np.ones(len(self.counted)), self.counted.view()
        steering[list(state.steering)] = list(state.steering.values())
        steering.flags.writeable = samples.flags.writeable = False
        wanted = self.config.clients.sampled
        return SelectionContext(
            round=state.round, rng=rng, wanted=wanted, samples=samples, steering=steering
        )


def _logged(context: SelectionContext) -> dict[str, float]:
    return {f"selection/{name}": value for name, value in context.metrics.items()}
