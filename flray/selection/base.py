"""The base class of selections."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import ClassVar

import numpy as np

from flray.capabilities import defining, keeping, promise
from flray.component import Component, Context
from flray.defenses.context import Report
from flray.errors import CellError


@dataclass(kw_only=True)
class SelectionContext(Context):
    """What the server knows of its clients. Each array has an entry for every client, by id."""

    wanted: int
    """How many clients to ask, at most."""
    samples: np.ndarray
    """How many samples each holds; 1 under `clients.weights: equal`."""
    steering: np.ndarray
    """The weight that the defence has given each, or else 1. One with 0 cannot be asked."""


class Selection(Component):
    """Says whom the server asks to train. Write `weights` or `choose`, and remember in `observe`.

    It never learns who is malicious.
    """

    is_uniform: ClassVar[bool] = promise(False)
    """All clients are alike to it, and it remembers nothing. It is not inherited."""
    draws_by_weights: ClassVar[bool] = keeping("choose")
    observes_rounds: ClassVar[bool] = defining("observe")

    def weights(self, context: SelectionContext) -> np.ndarray:
        """A weight of zero or more for every client, at any scale."""
        return np.ones(len(context.steering))

    def choose(self, context: SelectionContext) -> Iterable[int]:
        """Whom to ask. By default they are drawn one by one, by `weights` times the steering."""
        weights, wanted = steered_weights(self, context), context.wanted
        if weights.min() == 1:  # the very clients that `uniform` asks
            return context.rng.choice(len(weights), wanted, replace=False)
        return drawn_in_order(weights, context.rng)[:wanted]

    def observe(
        self, reports: list[Report], weights: list[float] | None, context: SelectionContext
    ) -> None:
        """After each round: the senders' reports, and each one's share in the defence's result.

        There are no shares under a coordinate-wise rule, or in a skipped round.
        """


class Uniform(Selection):
    """Draws clients without replacement, all with the same chance unless the defence steers."""

    name = "uniform"
    source = "McMahan et al. 2017"
    is_uniform = True


def steered_weights(selection: Selection, context: SelectionContext) -> np.ndarray:
    """The selection's weights times the defence's, at a scale at which none is above 1."""
    weights = np.asarray(selection.weights(context), np.float64)
    if weights.shape != context.steering.shape or not 0 <= weights.min() <= weights.max() < inf:
        raise CellError(
            f"{selection.title}.weights must give {len(context.steering)} finite weights of zero "
            "or more, one for each client."
        )
    steered = weights / (weights.max() or 1) * context.steering
    return steered / (steered.max() or 1)


def drawn_in_order(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All clients with a weight, as they arrive in a race at these rates.

    That is the order of draws without replacement. A client's luck does not depend on the others'
    weights, so the cells of a seed ask the same clients as far as they can.
    """
    eligible, times = np.flatnonzero(weights), rng.exponential(size=len(weights))
    return eligible[(np.log(times[eligible]) - np.log(weights[eligible])).argsort()]
