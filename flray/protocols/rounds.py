"""Synchronous rounds."""

from flray.protocols.base import Played, Protocol, ProtocolContext
from flray.state.base import State


class Rounds(Protocol):
    """The server samples a cohort, waits for all of it to train, and steps on the updates."""

    name = "rounds"
    source = "McMahan et al. 2017"
    trains_the_sample = True
    follows_selection = True
    reads_states_once = True

    def play(self, state: State, context: ProtocolContext) -> Played:
        state, sent = context.train(state, context.sample())
        return context.aggregate(state, sent)
