"""Sends a round's work to the client workers, and gathers what comes back."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import isfinite

import numpy as np

from flray.adversary.coalition import CraftOrder, state_for_crafting
from flray.adversary.curious import targets, victims
from flray.adversary.victims import CraftedForNodes, Encounter
from flray.attacks import threat
from flray.cell.cohort import Cohort
from flray.cell.setup import Setup
from flray.cell.vector import VectorLayout
from flray.clients.group import ClientGroup, ClientOutcome
from flray.component import Memory
from flray.data.dataset import as_tensor
from flray.defenses.context import Report
from flray.evaluation.nodes import NodeScores
from flray.evaluation.personal import OwnModel, Totals
from flray.evaluation.scoring import Batch, BatchResult
from flray.privacy.noise import Protection
from flray.privacy.scoring import Leak
from flray.simulation.worker import TrainOrder
from flray.state.base import NO_MODEL, State
from flray.transports.base import Delivery
from flray.transports.updates import OpenedSum, Updates
from flray.workers import Handle, Workers

CALL_BYTES = 128 << 20  # of updates that one call may return
BATCHES_WORTH_A_CALL = 4


@dataclass
class Sent:
    """What the clients of a round did. A client that timed out is missing."""

    cohort: Cohort
    model: np.ndarray
    """The global model, which their reports are measured against."""
    delivery: Delivery
    attack_before: Memory
    """The attack's state before this step."""
    models: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Those that some clients started from in place of the global model."""
    weights: Mapping[int, float] = field(default_factory=dict)
    """What some clients have multiplied their update by."""
    outcomes: dict[int, ClientOutcome] = field(default_factory=dict)
    reports: dict[int, Report] = field(default_factory=dict)
    """What the server is told, which an attacker may have faked."""
    attack_metrics: dict[str, float] = field(default_factory=dict)

    @property
    def attackers(self) -> list[int]:
        """The attackers that are present."""
        return [client for client in self.cohort.present if client in self.cohort.attackers]

    def start_of(self, client: int) -> np.ndarray:
        """The model that this client's update is a change of."""
        return self.models.get(client, self.model)


class Dispatcher:
    """`train` and `craft` fill in what has been `sent`, and return the attack's next state."""

    def __init__(
        self, setup: Setup, workers: Workers, layout: VectorLayout, protection: Protection | None
    ) -> None:
        self._config, self._sizes, self._workers = setup.config, setup.split.sizes, workers
        self._counted, self._protection, self._layout = setup.counted, protection, layout
        # An attacker sends the buffers that it trained, and needs its state once the attack stops.
        attack = setup.config.attack
        self._has_client_state = setup.config.algorithm.has_client_half or setup.config.keeps_errors
        must_train = layout.buffers or (attack.stop and self._has_client_state)
        has_few_senders = setup.config.gossip  # a victim may hear too few honest nodes
        self._enough_honest = (
            None if must_train or has_few_senders else threat.enough_honest(attack)
        )
        self._model: np.ndarray | None = None

    def train(self, state: State, sent: Sent) -> State:
        """All clients train, but for attackers that will read only the honest updates."""
        state, cohort, attackers = self._prepare(state, sent), sent.cohort, sent.attackers
        if not (attackers and (enough := self._enough_honest)):
            return self._train(cohort.present, state, sent)
        self._train([c for c in cohort.present if c not in cohort.attackers], state, sent)
        if sum(isfinite(report.norm) for report in sent.reports.values()) < enough:
            return self._train(attackers, state, sent)
        for client in attackers:
            sent.reports[client] = Report(client, int(self._counted[client]), 1.0, 0.0)
            sent.outcomes[client] = ClientOutcome(
                sent.reports[client], client_state=state.clients.get(client, {})
            )
        return state

    def _prepare(self, state: State, sent: Sent) -> State:
        """The first attacker of an attack that has this step works before anybody trains."""
        ranks = {client: sent.cohort.attackers[client] for client in sent.attackers}
        if not (clients := threat.preparers(self._config.attack, ranks)):
            return state
        call = (clients, state.for_clients(clients, clients), self._shared(state.model))
        (reply,) = self._workers.map("prepare", [call])
        prepared, sent.attack_metrics = reply.value
        return replace(state, attack=prepared.attack).with_attackers(prepared.attackers)

    def _train(self, clients: list[int], state: State, sent: Sent) -> State:
        config, cohort, delivery = self._config, sent.cohort, sent.delivery
        workers = self._workers.available()
        one_each = workers >= config.clients.count
        costs = {client: config.training.step_count(self._sizes[client]) for client in clients}
        groups = divide(costs, workers, 1 if one_each else self._at_once(clients, sent))
        copied, model = set(victims(config, state.round, cohort)), self._shared(state.model)
        if state.round in config.tracking.save_updates and delivery.is_summed:
            copied = set(clients)

        def order(ids: list[int]) -> TrainOrder:
            attackers = {client for client in ids if client in cohort.attackers}
            group = ClientGroup(
                state.for_clients(ids, attackers),
                ids,
                attackers,
                self._protection,
                models={c: sent.models[c] for c in ids if c in sent.models},
                weights={c: sent.weights[c] for c in ids if c in sent.weights},
            )
            return TrainOrder(group, delivery.outbox, copied.intersection(ids))

        is_read = bool(cohort.attackers) and config.attack.needs_honest
        kept = [is_read or not cohort.attackers.keys().isdisjoint(group) for group in groups]
        homes = [group[0] for group in groups] if one_each else None
        calls, timeout = ((order(group), model) for group in groups), config.server.timeout
        for reply in delivery.send("train", calls, kept, homes=homes, timeout=timeout):
            outcomes, partial_sum = reply.value or ([], None)
            delivery.add(partial_sum)
            for outcome in outcomes:
                client = outcome.report.client
                sent.outcomes[client], sent.reports[client] = outcome, outcome.report
                if outcome.row is not None and reply.held is not None:
                    delivery.held.where[client] = (reply.held, outcome.row)
        if config.keeps_errors:  # a client does not wait for the server's decision with this
            answered = (client for client in clients if client in sent.outcomes)
            state = state.with_errors({c: sent.outcomes[c].error for c in answered})
        trained = (
            client for client in sent.attackers if client in costs and client in sent.reports
        )
        return state.with_attackers({c: sent.outcomes[c].attacker_state for c in trained})

    def _at_once(self, clients: list[int], sent: Sent) -> int:
        """The most clients that one call to a worker trains."""
        if self._config.server.timeout:
            return 1
        is_honest = sent.cohort.attackers.keys().isdisjoint(clients)
        has_own_vectors = sent.models or self._has_client_state
        if sent.delivery.is_summed and is_honest and not has_own_vectors:
            return len(clients)  # no client's model, state or update travels
        return max(CALL_BYTES // sent.model.nbytes, 1)

    def craft(self, state: State, sent: Sent) -> State:
        """The attackers, together, replace their updates and perhaps their reports."""
        attack, senders, held = self._config.attack, sorted(sent.reports), sent.delivery.held
        attackers = [client for client in senders if client in sent.cohort.attackers]
        others = (sent.reports[client] for client in senders if client not in sent.cohort.attackers)
        honest = [report for report in others if isfinite(report.norm)]
        are_held = sent.delivery.holds_honest(were_kept=attack.needs_honest)
        visible = [report.client for report in honest] if are_held else []
        trained = [client for client in attackers if client in held.where]
        matrices, places = held.places(trained + visible)
        order = CraftOrder(
            state_for_crafting(state, attack, attackers),
            attackers={client: places.get(client) for client in attackers},
            honest={client: places[client] for client in visible},
            honest_reports=honest,
            weights={c: sent.weights[c] for c in attackers if c in sent.weights},
        )
        calls = [(order, self._shared(state.model), *matrices)]
        ((_, crafted, rows),) = sent.delivery.send("craft", calls, [False])
        for row, (truth, claim) in enumerate(zip(crafted.truths, crafted.claims, strict=True)):
            outcome = sent.outcomes[truth.client]
            outcome.report, sent.reports[truth.client] = truth, claim
            held.where[truth.client] = (rows, row)
            if attack.lie or claim is not truth:
                outcome.metrics |= {"claimed_cosine": claim.cosine, "claimed_norm": claim.norm}
        for client, metrics in crafted.coded.items():
            sent.outcomes[client].metrics |= metrics
        for client, alignment in crafted.alignments.items():
            sent.outcomes[client].metrics["alignment"] = alignment
        sent.attack_metrics |= crafted.metrics
        return replace(state, attack=crafted.attack_state)

    def craft_for_nodes(
        self, state: State, encounters: list[Encounter], trained: np.ndarray
    ) -> CraftedForNodes:
        """Under gossip. `trained` has each node's model after its training."""
        needed = State(state.round, NO_MODEL, algorithm=state.algorithm, attack=state.attack)
        calls = [(needed, encounters, self._workers.share(trained))]
        (reply,) = self._workers.map("craft_for_nodes", calls)
        return reply.value

    def evaluate(self, state: State, batches: list[Batch]) -> list[BatchResult | None]:
        workers = min(self._workers.available(), -(-len(batches) // BATCHES_WORTH_A_CALL))
        tallies: list[BatchResult | None] = [None] * len(batches)
        attack, model = self._for_goals(state), self._shared(state.model)
        calls = [(batches[first::workers], attack, model) for first in range(workers)]
        for reply in self._workers.map("evaluate", calls):
            tallies[reply.call :: workers] = reply.value
        return tallies

    def evaluate_own(self, state: State, parts: list[list[OwnModel]]) -> list[Totals]:
        rest = state.algorithm, self._for_goals(state), self._shared(state.model)
        replies = self._workers.map("evaluate_own", [(part, *rest) for part in parts])
        return [reply.value for reply in sorted(replies, key=lambda reply: reply.call)]

    def evaluate_nodes(self, state: State, models: dict[int, np.ndarray]) -> dict[int, NodeScores]:
        at_once = max(CALL_BYTES // state.model.nbytes, 1)
        groups = divide(dict.fromkeys(models, 1), self._workers.available(), min(at_once, 64))
        rest = self._for_goals(state), bool(state.holdout)
        calls = [({node: models[node] for node in group}, *rest) for group in groups]
        replies = self._workers.map("evaluate_nodes", calls)
        return {node: scores for reply in replies for node, scores in reply.value.items()}

    def _for_goals(self, state: State) -> Memory:
        return state.attack if self._config.attack.has_goal else {}

    def invert(self, round: int, sent: Sent, updates: Updates) -> list[Leak]:
        """Has the workers attack what the server was shown: single updates, or what was opened."""
        cohort = sent.cohort
        watched = (c for c in victims(self._config, round, cohort) if c in sent.outcomes)
        views = updates.opened() or [
            OpenedSum([client], as_tensor(copy[: self._layout.parameters]))
            for client in watched
            if (copy := sent.outcomes[client].copy) is not None
        ]
        chosen = targets(self._config, round, views, cohort.attackers)
        calls = [(each, self._shared(sent.start_of(each.honest[0]))) for each in chosen]
        replies = sorted(self._workers.map("invert", calls), key=lambda reply: reply.call)
        return [reply.value for reply in replies]

    def _shared(self, model: np.ndarray) -> Handle:
        """Each model goes into the workers' store once."""
        if model is not self._model:
            self._model, self._handle = model, self._workers.share(model)
        return self._handle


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
