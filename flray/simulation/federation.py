"""The parties of one cell, which stay the same from round to round."""

from flray.clients.dispatch import Dispatcher, Sent
from flray.simulation.aggregate import Server
from flray.simulation.cohort import Population
from flray.simulation.setup import Setup
from flray.simulation.state import State
from flray.stopwatch import Stopwatch
from flray.updates.base import Updates
from flray.updates.encrypted import EncryptedUpdates
from flray.updates.key_holder import KeyHolder
from flray.updates.plain import PlainUpdates
from flray.updates.sharded import ShardedUpdates
from flray.updates.summed import SummedUpdates
from flray.workers import Workers


class Federation:
    def __init__(
        self, setup: Setup, workers: Workers, crypto: Workers, shards: Workers | None
    ) -> None:
        config, network = setup.config, setup.network()
        self.setup, self.watch = setup, Stopwatch()
        self.first_model = network.vector.numpy()
        self.population = Population(config.clients, config.seed)
        self.clients = Dispatcher(setup, workers, shards if config.can_shard else None, network)
        self.server = Server.of(setup, network)
        self._keys = None
        if config.cipher:
            size = len(self.first_model)
            self._keys = KeyHolder(config.cipher, crypto, config.clients.sampled, size)

    def first_state(self) -> State:
        return State.first(self.setup.config, self.first_model)

    def receive(self, sent: Sent) -> Updates:
        """What the clients sent, as far as the server can reach it."""
        reports = sent.reports.values()
        if self._keys:
            return EncryptedUpdates(
                reports, sent.held, self._keys, self.watch, self.server.parameters
            )
        if sent.sum_over:
            return SummedUpdates(reports, sent.total, sent.sum_over, sent.held)
        if sent.sharded:
            return ShardedUpdates(reports, sent.sharded)
        return PlainUpdates(reports, sent.held.read, self.server.parameters)
