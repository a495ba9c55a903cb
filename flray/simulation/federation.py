"""The parties of one cell, and the two steps that its protocol puts in order."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import index

import numpy as np
from torch import Tensor

from flray.adversary.curious import is_curious
from flray.attacks.threat import attacking
from flray.cell.budget import Budget, budget_of
from flray.cell.clock import Clock, RoundTiming, advanced, now, readings
from flray.cell.cohort import Cohort, Population
from flray.cell.setup import Setup
from flray.cell.vector import VectorLayout
from flray.clients.coding import BYTES_UP
from flray.config.privacy import most_in_a_round, most_terms
from flray.defenses.context import Operation
from flray.errors import CellError
from flray.privacy.noise import normal_noise
from flray.privacy.secret import Secret
from flray.protocols.base import Arrival, Played, ProtocolContext
from flray.randomness import stream
from flray.server.step import Server
from flray.simulation import saved_updates
from flray.simulation.asking import Asking
from flray.simulation.dispatch import Dispatcher, Sent
from flray.simulation.round_metrics import record_round
from flray.state.base import State
from flray.state.memory import bytes_in, next_memory
from flray.stopwatch import Stopwatch
from flray.transports.base import Connection
from flray.transports.updates import Updates
from flray.workers import Pools


class Federation:
    """It stays the same from round to round. All that changes is in the `State`."""

    def __init__(self, setup: Setup, pools: Pools) -> None:
        config, network = setup.config, setup.network()
        self.setup, self.watch, self.budget = setup, Stopwatch(), budget_of(config)
        self.first_model = network.vector.numpy()
        self._donates, layout = config.protocol.reads_states_once, VectorLayout.of(network)
        secret = config.mechanism.secret(config.seed) if config.mechanism else None
        protection = self.budget.protection(secret) if self.budget and secret else None
        sampling = secret if config.central_privacy else None
        self.population = Population(config.clients, config.seed, independently=sampling)
        self.clock, self._is_timed = Clock(setup), config.is_timed
        self.clients = Dispatcher(setup, pools.clients, layout, protection)
        noise = partial(_central_noise, self.budget, secret, len(self.first_model))
        self.server = Server.of(setup, layout, noise)
        connection = Connection(
            pools,
            self.watch,
            config.encryption,
            most_senders=most_terms(config),
            size=len(self.first_model),
            parameters=layout.parameters,
            buffers=tuple(layout.buffers.values()),
            reads_reports=self.server.reads_reports,
            bounds_buffers=bool(self.server.aggregator.bound),
        )
        self.transport = config.transport(has_shards=bool(pools.shards))(connection)

    def play(self, state: State) -> Played:
        """The round after `state`, as the cell's protocol plays it."""
        config, state = self.setup.config, self._frozen(replace(state, round=state.round + 1))
        timing = RoundTiming(self.clock, self.population, state)
        asking = Asking(self.population, self.server.roster, state)
        context = ProtocolContext(
            round=state.round,
            rng=stream(config.seed, "protocol", state.round),
            clients=config.clients.count,
            sample=asking.sample,
            train=self.train,
            aggregate=self.aggregate,
            queue=asking.queue,
            dropout=config.clients.dropout,
            now=now(state),
            seconds=timing.seconds,
            holds_back=timing.holds_back,
            collect=self.collect,
        )
        with next_memory(config.protocol, state.protocol) as memory:
            played = config.protocol.play(state, context)
        if not isinstance(played, Played) or played.record.stepped_from is not state.model:
            raise CellError(
                f"{config.protocol.title}.play must return what one call of context.aggregate has "
                "returned, since a round is one step of the server."
            )
        played.record.metrics |= {f"protocol/{name}": v for name, v in context.metrics.items()}
        played.record.metrics |= asking.metrics(played.state)
        played.record.metrics |= readings(played.state) if self._is_timed else {}
        state = replace(self._frozen(played.state), protocol=memory, staleness={})
        return Played(state, played.record)

    def train(
        self, state: State, clients: Iterable[int], models: Mapping[int, np.ndarray] | None = None
    ) -> tuple[State, Sent]:
        """The clients' step. Their own next states wait in `sent` for the server's decision."""
        state, sent = self.train_together(state, clients, models or {})
        return self.craft(state, sent), sent

    def train_together(
        self, state: State, clients: Iterable[int], models: Mapping[int, np.ndarray]
    ) -> tuple[State, Sent]:
        """These clients start at once and are waited for. No update is crafted yet."""
        cohort = self.population.cohort(self._checked(clients), state.round, attacked=False)
        if self._is_timed:
            cohort, waited = RoundTiming(self.clock, self.population, state).wait_for(cohort)
            state = advanced(state, now(state) + waited, [0] * len(cohort.present))
        return self._trained(state, cohort, models, {})

    def collect(
        self, state: State, arrivals: Iterable[Arrival], time: float, dropped: Iterable[int]
    ) -> tuple[State, Sent]:
        """The clients' step for updates that arrive by this time, each from the model it was given.

        A client weighs its update itself, so all that follows works on the weighted ones: any
        transport, the defence, and the attackers, who could undo a weight on what they craft.
        """
        protocol, arrivals = self.setup.config.protocol, list(arrivals)
        if not (protocol.is_asynchronous and now(state) <= time):
            raise CellError(
                f"{protocol.title} calls context.collect, so it must set `is_asynchronous = True` "
                "and give a time that is not before context.now."
            )
        present = self._checked(each.client for each in arrivals)
        cohort = Cohort(sorted({*present, *map(index, dropped)}), present, {})
        ages = {index(each.client): index(each.staleness) for each in arrivals}
        state = replace(advanced(state, float(time), ages.values()), staleness=ages)
        models = {each.client: self._with_buffers_of(state, each.model) for each in arrivals}
        weights = {each.client: each.weight for each in arrivals if each.weight != 1}
        state, sent = self._trained(state, cohort, models, weights)
        for client, outcome in sent.outcomes.items():
            outcome.metrics["staleness"] = ages[client]
        return self.craft(state, sent), sent

    def _with_buffers_of(self, state: State, model: np.ndarray) -> np.ndarray:
        """Changes of old running statistics would add up, and take a variance below zero."""
        if (count := self.server.layout.parameters) == len(state.model):
            return model
        return np.concatenate([model[:count], state.model[count:]])

    def _trained(
        self,
        state: State,
        cohort: Cohort,
        models: Mapping[int, np.ndarray],
        weights: Mapping[int, float],
    ) -> tuple[State, Sent]:
        config, round, before = self.setup.config, state.round, state.attack
        with next_memory(config.attack, before, self._donates) as memory:
            ranks = self.population.attackers_among(cohort.sampled, config.attacks_in(round))
            cohort = cohort._replace(attackers=attacking(config.attack, ranks, round))
        present, state = cohort.present, replace(state, attack=memory)
        is_attacked = not cohort.attackers.keys().isdisjoint(present)
        samples = dict(zip(present, self.setup.counted[present].tolist(), strict=True))
        keeps_honest = config.keeps_honest_updates(len(present), is_attacked)
        delivery = self.transport.open(samples, keeps_honest)
        own = {c: self._read_only(models[c]) for c in present if c in models} if models else {}
        sent = Sent(cohort, state.model, delivery, before, own, weights)
        with self.watch.phase("train"):
            return self.clients.train(state, sent), sent

    def craft(self, state: State, sent: Sent) -> State:
        if not sent.cohort.attackers.keys() & sent.outcomes.keys():
            return state
        with self.watch.phase("attack"):
            return self.clients.craft(state, sent)

    def receive(self, sent: Sent) -> Updates:
        return self.transport.receive(sent.delivery, sent.reports.values(), sent.model)

    def aggregate(self, state: State, sent: Sent) -> Played:
        """The server's step on what was sent, and the record of the round."""
        config, phase, before = self.setup.config, self.watch.phase, state.model
        if state.attack is sent.attack_before and not self._donates:
            raise CellError(
                f"{config.protocol.title} must aggregate from the state that context.train has "
                "returned. In the state before it, the attack would forget what it has learnt."
            )
        with phase("aggregate"):
            updates, saved = self.receive(sent), None
            if state.round in config.tracking.save_updates:
                with phase("record"):
                    is_whole = Operation.MATRIX in self.transport.offers
                    saved = saved_updates.as_file(self.server.layout, sent, updates, is_whole)
            streams = partial(stream, config.seed, round=state.round)
            state, result = self.server.step(state, updates, streams, self._donates)
            # In a skipped round the server's half has not run, and the clients' must stay in step.
            if not (result.decision.skipped and config.algorithm.has_server_half):
                state = state.with_clients({c: o.client_state for c, o in sent.outcomes.items()})
            with next_memory(config.attack, state.attack, self._donates) as memory:
                config.attack.observe(result.change)
        record = record_round(self.setup, sent, updates, result, before)
        receivers, shared_bytes = len(sent.cohort.sampled), bytes_in(state.algorithm)
        record.metrics |= updates.traffic(receivers, before.nbytes, shared_bytes)
        if config.code:
            record.metrics["bytes/up"] = sum(o.metrics[BYTES_UP] for o in sent.outcomes.values())
        record.metrics |= self.budget.spent(state.round) if self.budget else {}
        record.saved_updates = saved
        if is_curious(config, state.round):
            with phase("invert"):
                record.add_leaks(self.clients.invert(state.round, sent, updates))
        return Played(self._frozen(replace(state, attack=memory)), record)

    def _frozen(self, state: State) -> State:
        model = self._read_only(state.model)
        return state if model is state.model else replace(state, model=model)

    def _read_only(self, model: np.ndarray) -> np.ndarray:
        """A plugin cannot write into a model, of which the workers may hold a copy already."""
        if not (protocol := self.setup.config.protocol).writes_in_place:
            return model
        if np.shape(model) != self.first_model.shape:
            raise CellError(
                f"{protocol.title} must keep a model of {len(self.first_model)} values, not one of "
                f"shape {np.shape(model)}."
            )
        is_plain = isinstance(model, np.ndarray) and model.dtype == np.float32
        if not (is_plain and model.flags.c_contiguous) or model.flags.writeable:
            model = np.asarray(model).astype(np.float32)
            model.flags.writeable = False
        return model

    def _checked(self, clients: Iterable[int]) -> list[int]:
        config, ids = self.setup.config, sorted(map(index, clients))
        if len(set(ids)) < len(ids) or (ids and not 0 <= ids[0] <= ids[-1] < config.clients.count):
            raise CellError(
                f"{config.protocol.title} must train different clients, with ids from 0 to "
                f"{config.clients.count - 1}."
            )
        if len(ids) > most_in_a_round(config):
            raise CellError(
                f"{config.protocol.title} trains {len(ids)} clients at once, but the cell is "
                f"planned for {config.clients.sampled}. Raise clients.per_round."
            )
        return ids


def _central_noise(budget: Budget | None, secret: Secret | None, size: int, round: int) -> Tensor:
    assert budget and secret
    return normal_noise(size, budget.deviation, secret.stream("central noise", round))
