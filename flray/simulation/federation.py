"""The parties of one cell, which stay the same from round to round."""

from torch import Tensor

from flray.cell.budget import budget_of
from flray.cell.cohort import Population
from flray.cell.setup import Setup
from flray.config.privacy import most_terms
from flray.crypto.two_server import TwoServer
from flray.data.dataset import as_tensor
from flray.privacy.base import GaussianMechanism
from flray.privacy.noise import normal_noise
from flray.server.decision import Server
from flray.simulation.dispatch import Dispatcher, Sent
from flray.state.base import State
from flray.stopwatch import Stopwatch
from flray.transports.encrypted import EncryptedUpdates
from flray.transports.key_holder import KeyHolder
from flray.transports.plain import PlainUpdates
from flray.transports.sharded import ShardedUpdates
from flray.transports.shared import SharedUpdates
from flray.transports.shared_matrix import Parties, ServersInProcess
from flray.transports.summed import SummedUpdates
from flray.transports.updates import Updates
from flray.workers import Workers


class Federation:
    def __init__(
        self, setup: Setup, workers: Workers, crypto: Workers, shards: Workers | None
    ) -> None:
        """`shards` hold a round's updates in the server's place: its columns, or its two shares."""
        config, network = setup.config, setup.network()
        self.setup, self.watch, self.budget = setup, Stopwatch(), budget_of(config)
        self.first_model = network.vector.numpy()
        protection = sampling = None
        if self.budget and isinstance(config.privacy, GaussianMechanism):
            self._secret = config.privacy.secret(config.seed)
            protection = self.budget.protection(self._secret)
            sampling = self._secret if self.budget.is_central else None
        self.population = Population(config.clients, config.seed, independently=sampling)
        columns = shards if config.can_shard else None
        self.clients = Dispatcher(setup, workers, columns, network, protection)
        self.server = Server.of(setup, network)
        self._crypto, self._servers, self._keys = crypto, shards or ServersInProcess(), None
        if config.cipher:
            self._keys = KeyHolder(config.cipher, crypto, most_terms(config), len(self.first_model))

    def first_state(self) -> State:
        return State.first(self.setup.config, self.first_model)

    def receive(self, sent: Sent) -> Updates:
        """What the clients sent, as far as the server can reach it."""
        reports, parameters = sent.reports.values(), self.server.parameters
        if self._keys:
            return EncryptedUpdates(reports, sent.held, self._keys, self.watch, parameters)
        if isinstance(scheme := self.setup.config.encryption, TwoServer):
            return self._shared(sent, scheme)
        if sent.sum_over:
            return SummedUpdates(reports, sent.total, sent.sum_over, sent.held)
        if sent.sharded:
            return ShardedUpdates(reports, sent.sharded)
        return PlainUpdates(reports, sent.held.read, parameters)

    def noise(self, round: int) -> Tensor | None:
        """What central privacy adds to the round's sum."""
        if not (self.budget and self.budget.is_central):
            return None
        rng = self._secret.stream("central noise", round)
        return normal_noise(len(self.first_model), self.budget.deviation, rng)

    def _shared(self, sent: Sent, scheme: TwoServer) -> Updates:
        parties, parameters = Parties(self._servers, self._crypto), self.server.parameters
        with self.watch.phase("encrypt"):
            updates = SharedUpdates(
                sent.reports.values(), sent.held, scheme, parties, parameters, self.server.buffers
            )
        if self.server.measures_reports:
            updates.measure_reports(as_tensor(sent.model[:parameters]), bool(self.server.bound))
        return updates
