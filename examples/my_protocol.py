"""A protocol in which the clients with even and with odd ids take turns."""

from pydantic import PositiveInt

import flray


class TakeTurns(flray.Protocol):
    """Each round trains one group of the sampled clients, and the next round the next group."""

    groups: PositiveInt = 2

    def play(self, state: flray.State, context: flray.ProtocolContext) -> flray.Played:
        turn = (context.round - 1) % self.groups
        context.log("group", turn)
        state, sent = context.train(state, [c for c in context.sample() if c % self.groups == turn])
        return context.aggregate(state, sent)
