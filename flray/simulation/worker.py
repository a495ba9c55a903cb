"""Plays any of a cell's clients on one device: what a client actor does, without Ray."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch

from flray.adversary.coalition import Coalition, Crafted, CraftOrder
from flray.adversary.curious import Target, invert
from flray.adversary.victims import CraftedForNodes, Encounter, Victims
from flray.cell.failures import blame
from flray.cell.setup import Setup
from flray.cell.vector import VectorLayout
from flray.clients.attackers import Attackers
from flray.clients.group import ClientGroup, ClientOutcome, GroupStep
from flray.clients.honest import HonestClients
from flray.clients.numerics import choose_gpu_kernels, make_gpu_repeatable
from flray.clients.reports import Reporter
from flray.clients.step import ClientStep
from flray.component import Memory, with_state
from flray.config.schema import Config
from flray.data.client_split import ClientSplit
from flray.data.dataset import Dataset, as_tensor
from flray.evaluation.nodes import NodeScores, score_node
from flray.evaluation.personal import OwnModel, Totals, tally_own
from flray.evaluation.scoring import Batch, BatchResult, Scorer
from flray.plugins.memory import MemoryWatch
from flray.privacy.scoring import Leak
from flray.server.nodes import NodeServers
from flray.server.step import Server
from flray.state.base import State
from flray.state.memory import copy_to
from flray.transports.outbox import OutboxMaker
from flray.transports.shard_worker import cut_for_shards


class TrainOrder(NamedTuple):
    group: ClientGroup
    outbox: OutboxMaker
    copied: Collection[int]
    """The clients of whose updates the server wants a copy, whatever the transport keeps."""


class Trained(NamedTuple):
    outcomes: list[ClientOutcome]
    partial_sum: np.ndarray | None

    @property
    def senders(self) -> list[int]:
        return [outcome.report.client for outcome in self.outcomes]


class ClientWorker:
    """Every call brings all the state it needs, so a worker can be lost or added at any time."""

    def __init__(self, device: torch.device, between: Callable[[], None] = lambda: None) -> None:
        """`between` is called after each client or few, and may raise to stop the work."""
        self._device, self._between = device, between
        self._fingerprint = ""
        self.threads = 1
        """The cores that it may train on. No result depends on them."""
        if device.type == "cuda":
            make_gpu_repeatable()

    def load(self, config: Config, dataset: Dataset, split: ClientSplit) -> str:
        """Get ready for a cell. Returns the name of the device."""
        with blame("loading the model and the data"):
            if dataset.fingerprint != self._fingerprint:
                self._train, self._test = dataset.train(self._device), dataset.test(self._device)
                self._fingerprint = dataset.fingerprint
            setup = self._setup = Setup(deepcopy(config), dataset, split)
            step = ClientStep(setup.config, setup.trainer(self._device))
            if is_gpu := self._device.type == "cuda":
                choose_gpu_kernels(step.network.module)
        honest = HonestClients(setup, step, self._train)
        self._attackers = Attackers(honest)
        self._group_step = GroupStep(setup, honest, self._attackers)
        self._server = Server.of(setup, VectorLayout.of(step.network))  # for attacks to simulate
        self._nodes = NodeServers(self._server)
        self._scorer = Scorer(setup, step.trainer, self._train, self._test)
        self._memories = MemoryWatch(setup.config.running_plugins())
        return torch.cuda.get_device_name(self._device) if is_gpu else "cpu"

    def prepare(
        self, clients: list[int], state: State, weights: np.ndarray
    ) -> tuple[State, dict[str, float]]:
        model = as_tensor(weights).to(self._device)
        with blame(f"the attack in round {state.round}"):
            prepared = self._attackers.prepare(clients, state, model)
        self._check_memories(state.round)
        return prepared

    def train(self, order: TrainOrder, weights: np.ndarray) -> tuple[Trained, np.ndarray]:
        """The group's outcomes, and a row for each update that the outbox has kept."""
        model, group, outcomes = as_tensor(weights).to(self._device), order.group, []
        count, buffers = self._server.layout.parameters, self._server.reported_buffers
        reporter, outbox = (
            Reporter(model, count, buffers),
            order.outbox(len(group.clients), len(model)),
        )
        for some, updates in self._group_step(model, group, reporter, outbox.room, self.threads):
            reports = [outcome.report for outcome in some]
            rows = outbox.put(updates, reports, [r.client not in group.attackers for r in reports])
            for place, outcome in enumerate(some):
                outcome.row = rows[place]
                if outcome.report.client in order.copied:
                    outcome.copy = updates[place].cpu().numpy().copy()
            outcomes += some
            self._between()
        self._check_memories(group.state.round)
        return Trained(outcomes, outbox.partial_sum()), outbox.rows()

    def craft(
        self, order: CraftOrder, weights: np.ndarray, *matrices: np.ndarray
    ) -> tuple[Crafted, np.ndarray]:
        with blame(f"the attack in round {order.state.round}"):
            server, device = self._server, self._device
            coalition = Coalition(
                self._setup, server, order, weights, matrices, device, self._attackers
            )
            crafted, updates = coalition.craft()
        self._check_memories(order.state.round)
        return crafted, updates

    def craft_for_nodes(
        self, state: State, encounters: list[Encounter], trained: np.ndarray
    ) -> CraftedForNodes:
        with blame(f"the attack in round {state.round}"):
            victims = Victims(self._setup, self._nodes, self._attackers, state, encounters, trained)
            crafted = victims.craft()
        self._check_memories(state.round)
        return crafted

    def for_shards(self, method: str, shards: int, keeps_rows: bool, *arguments: Any) -> tuple:
        """`train` or `craft`: its reply with the buffers, its rows, and each shard's columns."""
        reply, rows = getattr(self, method)(*arguments)
        parameters = self._server.layout.parameters
        pieces = cut_for_shards(rows, parameters, shards)
        return (
            (reply, rows[:, parameters:].copy()),
            rows if keeps_rows else rows[:0].copy(),
            *pieces,
        )

    def evaluate(
        self, batches: list[Batch], attack: Memory, weights: np.ndarray
    ) -> list[BatchResult | None]:
        with self._evaluating(attack):
            return self._scorer.tally(as_tensor(weights), batches)

    def evaluate_own(
        self, models: list[OwnModel], algorithm: Memory, attack: Memory, weights: np.ndarray
    ) -> Totals:
        with self._evaluating(attack):
            return tally_own(self._setup, self._scorer, as_tensor(weights), algorithm, models)

    def evaluate_nodes(
        self, models: dict[int, np.ndarray], attack: Memory, holdout_was_read: bool
    ) -> dict[int, NodeScores]:
        with self._evaluating(attack):
            return {
                node: score_node(self._setup, self._scorer, node, as_tensor(own), holdout_was_read)
                for node, own in models.items()
            }

    def invert(self, target: Target, weights: np.ndarray) -> Leak:
        gpus = [self._device] if self._device.type == "cuda" else []
        with blame(f"the inversion in round {target.round}"), torch.random.fork_rng(gpus):
            return invert(self._setup, self._train, self._test, weights, target)

    @contextmanager
    def _evaluating(self, attack: Memory) -> Iterator[None]:
        memory = copy_to(attack, self._device)
        with blame("the evaluation"), with_state(self._setup.config.attack, memory):
            yield
        self._memories.check()

    def _check_memories(self, round: int) -> None:
        config = self._setup.config
        self._memories.check(at_any_cost=round in (config.attack.stop, config.rounds))
