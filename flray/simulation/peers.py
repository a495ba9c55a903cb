"""A federation with no server. Each node takes the server's step on what its neighbours send."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from flray.adversary.victims import CraftedForNodes, Encounter
from flray.arithmetic import kernels
from flray.arithmetic.apart import matrix_of
from flray.cell.setup import Setup
from flray.component import Memory
from flray.data.dataset import as_tensor
from flray.protocols.base import Played
from flray.randomness import stream
from flray.server.nodes import NodeServers, first_nodes, memory_of, reports_of, state_at
from flray.server.step import ServerResult
from flray.simulation.dispatch import Sent
from flray.simulation.federation import Federation
from flray.simulation.peer_metrics import Exchange
from flray.state.base import State
from flray.state.memory import next_memory
from flray.tasks.scores import CONSENSUS_ERROR
from flray.transports.neighbors import NodeUpdates
from flray.workers import Pools

LARGEST = np.finfo(np.float32).max / 2
"""A model with a larger value counts as not finite, so that no difference of two overflows."""


class Peers(Federation):
    """The state's `model` is the mean of the honest nodes' models. No node ever gets it."""

    def __init__(self, setup: Setup, pools: Pools) -> None:
        super().__init__(setup, pools)
        self._topology, self._servers = setup.config.topology, NodeServers(self.server)
        nodes = range(setup.config.clients.count)
        self._honest = np.delete(nodes, self.population.attackers).tolist()
        assumed = (setup.config.defense_at(node).f_if_any for node in nodes)
        self._f = [f for f in assumed if f is not None]

    def play(self, state: State) -> Played:
        config, count = self.setup.config, self.server.layout.parameters
        return super().play(replace(state, nodes=state.nodes or first_nodes(config, state, count)))

    def craft(self, state: State, sent: Sent) -> State:
        """Attackers wait until `aggregate`, since they send each neighbour another model."""
        return state

    def aggregate(self, state: State, sent: Sent) -> Played:
        phase, before, nodes = self.watch.phase, state.model, dict(state.nodes)
        with phase("aggregate"):
            trained, exchange = self._sent_models(state, sent)
            crafted = self._crafted(state, exchange, trained)
            change = None
            for node, weights in exchange.weights.items():
                nodes[node], result = self._step(state, node, weights, trained, exchange, crafted)
                change = result.change if node == crafted.lead else change
            for attacker in exchange.attackers:
                nodes[attacker] = self._following(attacker, nodes, sent)
            model, error = _mean_and_spread([nodes[node]["model"] for node in self._honest])
            state = state.with_clients({c: o.client_state for c, o in sent.outcomes.items()})
            memory = self._observed(crafted.attack_state, change, model, before)
        sent.attack_metrics |= crafted.metrics
        record = exchange.record(self.setup, self._f, before)
        record.metrics[CONSENSUS_ERROR.name] = error
        # Once any node has read the holdout, only its unseen rows are scored.
        holdout: Memory = next(filter(None, (own["holdout"] for own in nodes.values())), {})
        state = replace(state, model=model, nodes=nodes, attack=memory, holdout=holdout)
        return Played(state, record)

    @np.errstate(over="ignore", invalid="ignore")
    def _sent_models(self, state: State, sent: Sent) -> tuple[np.ndarray, Exchange]:
        """Each node's model after training, and who gets whose."""
        trained = np.zeros((len(state.nodes), len(state.model)), np.float32)
        senders = sorted(sent.outcomes)
        for node, update in zip(senders, sent.delivery.held.read(senders), strict=True):
            np.add(sent.start_of(node), update.numpy(), out=trained[node])
        are_finite = _are_finite(trained)
        not_finite = {node for node in senders if not are_finite[node]}
        diverged = {node for node in not_finite if not _are_finite(sent.start_of(node))}
        return trained, Exchange(self._topology, sent, not_finite, diverged)

    def _crafted(self, state: State, exchange: Exchange, trained: np.ndarray) -> CraftedForNodes:
        encounters, knows_defense = [], self.setup.config.attack.needs_honest
        for node, attackers in exchange.victims.items():
            memory = state.nodes[node] if knows_defense else {"model": state.nodes[node]["model"]}
            encounters.append(Encounter(node, exchange.weights[node], attackers, memory))
        if not encounters:
            return CraftedForNodes({}, {}, state.attack, None, {})
        with self.watch.phase("attack"):
            return self.clients.craft_for_nodes(state, encounters, trained)

    def _step(
        self,
        state: State,
        node: int,
        weights: dict[int, int],
        trained: np.ndarray,
        exchange: Exchange,
        crafted: CraftedForNodes,
    ) -> tuple[Memory, ServerResult]:
        own, senders = state_at(state, state.nodes[node]), list(weights)
        rows = trained.take(senders, axis=0)
        if attackers := exchange.victims.get(node):
            rows[places := [senders.index(each) for each in attackers]] = 0
        rows -= own.model
        if attackers:
            rows[places] = crafted.rows[node]
            if dropped := exchange.not_finite_among(attackers, crafted.lengths[node]):
                rows = rows[[each not in dropped for each in senders]]
                weights = {each: weights[each] for each in senders if each not in dropped}
        updates = NodeUpdates(
            reports_of(weights.items()), torch.from_numpy(rows), self.server.layout.parameters
        )
        streams = partial(stream, self.setup.config.seed, round=state.round, client=node)
        own, result = self._servers[node].step(own, updates, streams, self._donates)
        exchange.decisions[node] = replace(result.decision, result=None)
        return memory_of(own), result

    def _following(self, attacker: int, nodes: dict[int, Memory], sent: Sent) -> Memory:
        """An attacker goes on from its victims' mean, as it would from a server's model.

        One victim that has diverged must not end its attack on the others.
        """
        neighbors = self._topology.neighbors[attacker]
        models = [nodes[each]["model"] for each in neighbors if each not in sent.cohort.attackers]
        models = list(filter(_are_finite, models))
        return nodes[attacker] | {"model": _mean(models)} if models else nodes[attacker]

    @np.errstate(over="ignore", invalid="ignore")
    def _observed(
        self, memory: Memory, change: torch.Tensor | None, model: np.ndarray, before: np.ndarray
    ) -> Memory:
        """The attack sees how its lead victim has moved, or without one the honest nodes' mean."""
        if not (attack := self.setup.config.attack).observes_model:
            return memory
        if change is None:
            change = torch.from_numpy(model - before)[: self.server.layout.parameters]
        with next_memory(attack, memory, self._donates) as memory:
            attack.observe(change)
        return memory


def _are_finite(models: np.ndarray) -> np.ndarray:
    return (models.max(axis=-1) < LARGEST) & (models.min(axis=-1) > -LARGEST)


def _mean(models: list[np.ndarray]) -> np.ndarray:
    rows = [*map(as_tensor, models)]
    return kernels.weighted_sum(rows, [1 / len(rows)] * len(rows)).numpy()


def _mean_and_spread(models: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Their mean, and their mean squared distance from it."""
    mean = _mean(models)
    distances = kernels.norms(matrix_of([*map(as_tensor, models)]), as_tensor(mean))
    return mean, float(distances.square().mean())
