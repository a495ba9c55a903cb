"""Asynchronous rounds: FedBuff."""

from bisect import insort
from itertools import islice
from math import ceil
from operator import attrgetter
from typing import NamedTuple, Self

from pydantic import Field, PositiveInt

from flray.component import Need, Sizes
from flray.errors import InputError
from flray.protocols.base import Arrival, Played, Protocol, ProtocolContext
from flray.state.base import State

USUAL_SIZE = 10  # the paper's
OLDEST_FOR_PLANNING = 10  # times the mean staleness


class Turn(NamedTuple):
    """A client at work. It trains only when it arrives, so no update waits in the state."""

    ends: float
    client: int
    round: int
    """The one whose model it was given."""


class Buffered(Protocol):
    """FedBuff: `concurrency` clients train at once, and the server steps on every `size` updates.

    An update that is s rounds old is multiplied by (1 + s)^-exponent before the defence gets it.
    A client that has answered is not asked again until the server has stepped, so it has one place
    in a buffer at most.
    """

    name = "buffered"
    source = "Nguyen et al. 2022"
    is_asynchronous = True
    follows_selection = True
    reads_states_once = True

    size: PositiveInt | None = None
    """The updates in a round, in place of `clients.per_round`. By default half of `concurrency`,
    and at most 10."""
    concurrency: PositiveInt | None = None
    """The clients that train at once. By default `clients.per_round`."""
    exponent: float = Field(0.5, ge=0, le=10)
    """How fast an update's weight falls with its age. At 0 all weigh alike."""

    def default_clients(self, usual: int) -> int:
        return max(usual, self.size or 0, self.concurrency or 0)

    def for_clients(self, count: int, per_round: int) -> Self:
        concurrency = self.concurrency or per_round
        size = self.size or min(ceil(concurrency / 2), USUAL_SIZE)
        for key, value in (filled := {"concurrency": concurrency, "size": size}).items():
            if value > count:
                raise InputError(
                    f"is {value}, but there are {count} clients. Lower it, or raise clients.count.",
                    key,
                )
        return self.model_copy(update=filled)

    @property
    def round_size(self) -> int | None:
        return self.size

    def memory_needed(self, sizes: Sizes) -> Need:
        concurrency = self.concurrency or sizes.updates
        ages = OLDEST_FOR_PLANNING * ceil(concurrency / sizes.updates)
        return Need(kept=min(concurrency, ages) * sizes.vector)

    def play(self, state: State, context: ProtocolContext) -> Played:
        models = self.state.get("models", {}) | {context.round: state.model}
        turns = [Turn(*each) for each in self.state.get("turns", ())]
        arrived, dropped, now = self._wait(turns, context)
        self.state["turns"] = [tuple(turn) for turn in turns]
        self.state["models"] = {turn.round: models[turn.round] for turn in turns}
        arrivals = []
        for _, client, round in arrived:
            age = context.round - round
            arrivals.append(Arrival(client, models[round], age, (1 + age) ** -self.exponent))
        return context.aggregate(*context.collect(state, arrivals, now, dropped))

    def _wait(
        self, turns: list[Turn], context: ProtocolContext
    ) -> tuple[list[Turn], list[int], float]:
        """Takes turns from the front of `turns` and adds new ones, until the buffer is full."""
        assert self.size and self.concurrency
        busy, now = {turn.client for turn in turns}, context.now
        idle = (client for client in context.queue() if client not in busy)
        arrived, held, dropped = list[Turn](), list[Turn](), list[int]()
        while len(arrived) < self.size:
            # All that is due now comes first, so that nobody is given a model about to be replaced.
            if not turns or turns[0].ends > now:
                for client in islice(idle, self.concurrency - len(turns) - len(held)):
                    turn = Turn(now + context.seconds(client), client, context.round)
                    insort(turns, turn, key=attrgetter("ends"))
            if turns:
                turn = turns.pop(0)
                now = max(now, turn.ends)
                if context.holds_back(turn.client):
                    held.append(turn)
                    continue
            elif held:  # or else the server would wait for ever
                turn = held.pop(0)
            else:
                break
            if context.rng.random() < context.dropout:
                dropped.append(turn.client)
            else:
                arrived.append(turn)
        turns[:0] = held
        return arrived, dropped, now
