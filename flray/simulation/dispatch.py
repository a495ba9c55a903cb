"""Sends a round's work to the client workers, and gathers what comes back."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

import numpy as np

from flray.adversary.coalition import state_for_crafting
from flray.adversary.curious import targets, victims
from flray.attacks import threat
from flray.cell.cohort import Cohort
from flray.cell.setup import Setup
from flray.data.dataset import as_tensor
from flray.defenses.context import Report
from flray.evaluation.scoring import Batch, Tally
from flray.models.network import Network
from flray.privacy.noise import Protection
from flray.privacy.scoring import Leak
from flray.simulation.messages import CraftOrder, Outcome, TrainOrder
from flray.state.base import State
from flray.transports.held import HeldUpdates
from flray.transports.sharded import ShardedRound
from flray.transports.summed import SummedUpdates
from flray.transports.updates import Updates, View
from flray.workers import Handle, Reply, Workers

CALL_BYTES = 128 << 20  # of updates that one call may return
BATCHES_WORTH_A_CALL = 4


@dataclass
class Sent:
    """What the clients of a round did. A client that timed out is missing."""

    model: np.ndarray
    """The one that they started from."""
    held: HeldUpdates
    sum_over: int | None
    """The round's total of samples, if the workers summed honest updates."""
    total: np.ndarray
    sharded: ShardedRound | None
    """Then `held` has only what the attackers need."""
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    reports: dict[int, Report] = field(default_factory=dict)
    """What the server is told, which an attacker may have faked."""
    attack_metrics: dict[str, float] = field(default_factory=dict)


class Dispatcher:
    def __init__(
        self,
        setup: Setup,
        workers: Workers,
        shards: Workers | None,
        network: Network,
        protection: Protection | None,
    ) -> None:
        self._config, self._sizes, self._workers = setup.config, setup.split.sizes, workers
        self._counted, self._shards, self._protection = setup.counted, shards, protection
        self._parameters = len(network.parameters)
        has_buffers = len(network.vector) > self._parameters
        # An attacker sends the buffers that it trained, and needs its state once the attack stops.
        attack = setup.config.attack
        must_train = has_buffers or (attack.stop and setup.config.algorithm.overrides("train"))
        self._enough_honest = None if must_train else threat.enough_honest(attack)
        self._model: np.ndarray | None = None

    def train(self, state: State, cohort: Cohort) -> tuple[Sent, State]:
        """Clients train by the algorithm; an attacker on what it has poisoned, or if need be."""
        config, present = self._config, cohort.present
        attacked = any(client in cohort.attackers for client in present)
        is_summed = config.updates_kind(len(present), attacked) is SummedUpdates
        sum_over = int(self._counted[present].sum()) if is_summed else None
        sharded = None
        if self._shards:
            sharded = ShardedRound(self._shards, self._parameters, present, config.clients.sampled)
        total = np.zeros(len(state.model) * is_summed)
        sent = Sent(state.model, HeldUpdates(self._workers), sum_over, total, sharded)
        state = self._prepare(state, cohort, sent)
        if not (attacked and (enough := self._enough_honest)):
            self._train(present, state, cohort, sent)
            return sent, state
        self._train([c for c in present if c not in cohort.attackers], state, cohort, sent)
        attackers = [client for client in present if client in cohort.attackers]
        if sum(isfinite(report.norm) for report in sent.reports.values()) < enough:
            self._train(attackers, state, cohort, sent)
            return sent, state
        for client in attackers:
            sent.reports[client] = Report(client, int(self._counted[client]), 1.0, 0.0)
            sent.outcomes[client] = Outcome(
                sent.reports[client], client_state=state.clients.get(client, {})
            )
        return sent, state

    def _prepare(self, state: State, cohort: Cohort, sent: Sent) -> State:
        """The first attacker of an attack that has this step works before anybody trains."""
        ranks = {c: cohort.attackers[c] for c in cohort.present if c in cohort.attackers}
        if not (clients := threat.preparers(self._config.attack, ranks)):
            return state
        call = (clients, state.for_clients(clients, clients), self._shared(state.model))
        (reply,) = self._workers.map("prepare", [call])
        prepared, sent.attack_metrics = reply.value
        for client, memory in prepared.attackers.items():
            state.keep_attacker(client, memory)
        return replace(state, attack=prepared.attack)

    def _train(self, present: list[int], state: State, cohort: Cohort, sent: Sent) -> None:
        config, workers, sum_over = self._config, self._workers.available(), sent.sum_over
        attacked = any(client in cohort.attackers for client in present)
        one_each = workers >= config.clients.count
        at_once = max(CALL_BYTES // state.model.nbytes, 1)
        if one_each or config.server.timeout:
            at_once = 1
        elif sum_over and not attacked and not config.algorithm.overrides("train"):
            at_once = len(present)  # neither an update nor a state comes back
        costs = {client: config.training.step_count(self._sizes[client]) for client in present}
        groups, model = divide(costs, workers, at_once), self._shared(state.model)
        rest = (sum_over, self._protection, victims(config, state.round, cohort))
        calls = ((_order(state, group, cohort, *rest), model) for group in groups)
        homes = [group[0] for group in groups] if one_each else None
        is_read = bool(cohort.attackers) and config.attack.needs_honest
        kept = [is_read or not cohort.attackers.keys().isdisjoint(group) for group in groups]
        options = {"homes": homes, "timeout": config.server.timeout}
        for reply in self._send("train", calls, sent, kept, **options):
            outcomes, partial_sum = reply.value or ([], None)
            if partial_sum is not None:
                sent.total += partial_sum
            for outcome in outcomes:
                client = outcome.report.client
                sent.outcomes[client], sent.reports[client] = outcome, outcome.report
                if outcome.row is not None and reply.held is not None:
                    sent.held.where[client] = (reply.held, outcome.row)
                if client in cohort.attackers:
                    state.keep_attacker(client, outcome.attacker_state)

    def craft(self, state: State, cohort: Cohort, sent: Sent) -> tuple[Sent, State]:
        """The attackers, together, replace their updates and perhaps their reports."""
        attack, senders = self._config.attack, sorted(sent.reports)
        attackers = [client for client in senders if client in cohort.attackers]
        others = (sent.reports[client] for client in senders if client not in cohort.attackers)
        honest = [report for report in others if isfinite(report.norm)]
        are_gone = sent.sum_over or (sent.sharded and not attack.needs_honest)
        visible = [] if are_gone else [report.client for report in honest]
        trained = [client for client in attackers if client in sent.held.where]
        matrices, places = sent.held.places(trained + visible)
        order = CraftOrder(
            state_for_crafting(state, attack, attackers),
            attackers={client: places.get(client) for client in attackers},
            honest={client: places[client] for client in visible},
            honest_reports=honest,
        )
        calls = [(order, self._shared(state.model), *matrices)]
        ((_, crafted, held),) = self._send("craft", calls, sent, [False])
        for row, (truth, claim) in enumerate(zip(crafted.truths, crafted.claims, strict=True)):
            outcome = sent.outcomes[truth.client]
            outcome.report, sent.reports[truth.client] = truth, claim
            sent.held.where[truth.client] = (held, row)
            if attack.lie or claim is not truth:
                outcome.metrics |= {"claimed_cosine": claim.cosine, "claimed_norm": claim.norm}
        for client, alignment in crafted.alignments.items():
            sent.outcomes[client].metrics["alignment"] = alignment
        sent.attack_metrics |= crafted.metrics
        return sent, replace(state, attack=crafted.attack_state)

    def evaluate(self, state: State, batches: list[Batch]) -> list[Tally | None]:
        workers = min(self._workers.available(), -(-len(batches) // BATCHES_WORTH_A_CALL))
        tallies: list[Tally | None] = [None] * len(batches)
        attack = state.attack if self._config.attack.overrides("goal") else {}
        model = self._shared(state.model)
        calls = [(batches[first::workers], attack, model) for first in range(workers)]
        for reply in self._workers.map("evaluate", calls):
            tallies[reply.call :: workers] = reply.value
        return tallies

    def invert(self, round: int, cohort: Cohort, sent: Sent, updates: Updates) -> list[Leak]:
        """Has the workers attack what the server was shown: single updates, or what was opened."""
        watched = (c for c in victims(self._config, round, cohort) if c in sent.outcomes)
        views = updates.opened() or [
            View([client], as_tensor(copy[: self._parameters]))
            for client in watched
            if (copy := sent.outcomes[client].copy) is not None
        ]
        model = self._shared(sent.model)
        calls = [(each, model) for each in targets(self._config, round, views, cohort.attackers)]
        replies = sorted(self._workers.map("invert", calls), key=lambda reply: reply.call)
        return [reply.value for reply in replies]

    def _send(
        self, method: str, calls: Iterable[tuple], sent: Sent, kept: list[bool], **options: Any
    ) -> Iterator[Reply]:
        """Calls that make updates. With shards, only the `kept` calls' stay whole as well."""
        if not sent.sharded:
            yield from self._workers.map(method, calls, hold=1, **options)
            return
        shards = len(sent.sharded.stripes)
        calls = ((method, shards, keep, *call) for keep, call in zip(kept, calls, strict=True))
        for call, value, held in self._workers.map("for_shards", calls, hold=1 + shards, **options):
            if value:
                value, buffers = value
                sent.sharded.deliver(value.senders, held[1:], buffers)
            yield Reply(call, value, held[0] if value and kept[call] else None)

    def _shared(self, model: np.ndarray) -> Handle:
        """Each model goes into the workers' store once."""
        if model is not self._model:
            self._model, self._handle = model, self._workers.share(model)
        return self._handle


def _order(state: State, clients: list[int], cohort: Cohort, *rest: Any) -> TrainOrder:
    attackers = {c: cohort.attackers[c] for c in clients if c in cohort.attackers}
    return TrainOrder(state.for_clients(clients, attackers), clients, attackers, *rest)


def divide(costs: dict[int, int], workers: int, at_once: int) -> list[list[int]]:
    """Calls of at most `at_once` clients, dearest first: big clients go to the lightest call."""
    if not costs:
        return []
    count = min(-(-len(costs) // (at_once * workers)) * workers, len(costs))
    groups: list[list[int]] = [[] for _ in range(count)]
    lightest = [(0, index) for index in range(count)]
    for client in sorted(costs, key=lambda client: -costs[client]):
        load, index = heapq.heappop(lightest)
        groups[index].append(client)
        if len(groups[index]) < at_once:
            heapq.heappush(lightest, (load + costs[client], index))
    return sorted(groups, key=lambda group: -sum(costs[client] for client in group))
