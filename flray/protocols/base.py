"""The base class of protocols, and the steps that a protocol puts in order."""

import typing
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from flray.capabilities import promise
from flray.component import Component, Context
from flray.state.base import State


class Played(NamedTuple):
    """A round that has been played."""

    state: State
    record: Any
    """What happened in it, for flray to log."""


class Arrival(NamedTuple):
    """A client whose update reaches the server in this round."""

    client: int
    model: np.ndarray
    """The one that it was given."""
    staleness: int
    """How many rounds ago that was."""
    weight: float
    """What its update is multiplied by."""


class Train(typing.Protocol):
    def __call__(
        self, state: State, clients: Iterable[int], models: Mapping[int, np.ndarray] | None = None
    ) -> tuple[State, Any]: ...


@dataclass(kw_only=True)
class ProtocolContext(Context):
    """The federation in one round. No step changes the state that it is given."""

    clients: int
    """How many there are. Their ids count from 0."""
    sample: Callable[[], list[int]]
    """`sample()` is the clients that the cell's selection asks in this round."""
    train: Train
    """`state, sent = train(state, ids, models=None)` is the clients' step. Each starts from its
    entry in `models`, or else from the state's model. Some of them may drop out, and the attackers
    among them attack."""
    aggregate: Callable[[State, Any], Played]
    """`aggregate(state, sent)` is the server's step: the defence, and then the optimiser."""
    queue: Callable[[], Iterator[int]]
    """`queue()` gives all clients but the banned, in the order in which the server would ask."""
    dropout: float
    """The chance that a client that was asked sends nothing."""
    now: float
    """The simulated seconds that have passed before this round."""
    seconds: Callable[[int], float]
    """`seconds(id)` is the simulated time that a client takes if it is asked in this round."""
    holds_back: Callable[[int], bool]
    """`holds_back(id)` says that a client keeps its finished update for a later round."""
    collect: Callable[[State, Iterable[Arrival], float, Iterable[int]], tuple[State, Any]]
    """`state, sent = collect(state, arrivals, now, dropped)` takes the place of `train` where the
    protocol `is_asynchronous`. All the arrivals train, and the clock is set to `now`."""


class Protocol(Component):
    """Says who steps when. A round is one step of the server."""

    trains_the_sample: ClassVar[bool] = promise(False)
    """Each round trains the sampled clients once. Differential privacy's bound assumes this."""
    follows_selection: ClassVar[bool] = promise(False)
    """It asks only whom `context.sample` or `context.queue` give. Any selection but `uniform` needs
    that, and so does a defence that steers."""
    reads_states_once: ClassVar[bool] = promise(False)
    """It never goes back to a state that it has stepped from, so a plugin's part of that state can
    be reused in place of a copy."""
    is_asynchronous: ClassVar[bool] = False
    """Updates may arrive in a later round than their model's, through `context.collect`."""

    def default_clients(self, usual: int) -> int:
        """`clients.count` where the job leaves it out, and it would otherwise be `usual`."""
        return usual

    def for_clients(self, count: int, per_round: int) -> Self:
        """Itself with the defaults that follow from the section `clients`, or an InputError."""
        return self

    @property
    def round_size(self) -> int | None:
        """The updates in a round, if the protocol sets that in place of `clients.per_round`."""
        return None

    @abstractmethod
    def play(self, state: State, context: ProtocolContext) -> Played:
        """Plays one round from `state`, and returns what `context.aggregate` has returned."""
