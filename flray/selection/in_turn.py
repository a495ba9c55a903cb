"""Cyclic participation."""

import numpy as np

from flray.selection.base import Selection, SelectionContext


class InTurn(Selection):
    """Asks the clients in the order of their ids, round and round, and passes over banned ones."""

    name = "in_turn"
    source = "Cho et al. 2023"

    def choose(self, context: SelectionContext) -> np.ndarray:
        eligible = np.flatnonzero(context.steering)
        return np.roll(eligible, -(context.round - 1) * context.wanted)[: context.wanted]
