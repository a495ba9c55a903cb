"""Plays any of a cell's clients on one device: what a client actor does, without Ray."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flray.adversary.coalition import Coalition
from flray.adversary.curious import Target, invert
from flray.attacks.base import Attack
from flray.cell.failures import blame
from flray.cell.setup import Setup
from flray.clients.attackers import Attackers
from flray.clients.numerics import choose_gpu_kernels, make_gpu_repeatable
from flray.clients.reports import Reporter
from flray.clients.step import LocalTraining, Task
from flray.clients.together import can_train_together, train_together
from flray.component import Memory, with_state
from flray.config.schema import Config
from flray.data.client_split import ClientSplit
from flray.data.dataset import Dataset, as_tensor
from flray.evaluation.scoring import Batch, Scorer, Tally
from flray.models.network import CPU
from flray.plugins.memory import MemoryWatch, reading_only
from flray.privacy.scoring import Leak
from flray.randomness import stream
from flray.server.decision import Server
from flray.simulation.messages import Crafted, CraftOrder, Outcome, Trained, TrainOrder
from flray.state.base import State, copy_to
from flray.transports.outbox import Outbox
from flray.transports.shard_worker import cut_for_shards


class ClientWorker:
    """Every call brings all the state it needs, so a worker can be lost or added at any time."""

    def __init__(self, device: torch.device, between: Callable[[], None] = lambda: None) -> None:
        """`between` is called after each client, and may raise to stop the work."""
        self._device, self._between = device, between
        self._fingerprint = ""
        if device.type == "cuda":
            make_gpu_repeatable()

    def load(self, config: Config, dataset: Dataset, split: ClientSplit) -> str:
        """Get ready for a cell. Returns the name of the device."""
        with blame("loading the model and the data"):
            if dataset.fingerprint != self._fingerprint:
                self._train, self._test = dataset.train(self._device), dataset.test(self._device)
                self._fingerprint = dataset.fingerprint
            setup = self._setup = Setup(deepcopy(config), dataset, split)
            self._trainer = setup.trainer(self._device)
            if is_gpu := self._device.type == "cuda":
                choose_gpu_kernels(self._trainer.network.module)
            self._training = LocalTraining(setup.config, self._trainer)
        network = self._network = self._training.network
        self._attackers = Attackers(setup, self._training, self._train)
        self._servers_twin = Server.of(setup, network)
        self._scorer = Scorer(setup, network, self._train, self._test)
        self._memories = MemoryWatch(plugins := setup.config.running_plugins())
        self._has_plugin_attack = any(isinstance(each, Attack) for each in plugins)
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
        """These clients' rounds, and the updates that were not summed, one a row."""
        model, parameters = as_tensor(weights).to(self._device), len(self._network.parameters)
        # A rule reads no report.
        for_log_only = bool(order.sum_over or self._setup.config.rule)
        reporter = Reporter(model, parameters, for_log_only, self._servers_twin.reported_buffers)
        outbox, outcomes = Outbox(len(order.clients), len(model), parameters, order.sum_over), []
        is_saved = order.state.round in self._setup.config.tracking.save_updates
        for outcome, update in self._play_all(order, model, reporter):
            client = outcome.report.client
            if client in order.watched or (is_saved and order.sum_over):
                outcome.copy = update.cpu().numpy().copy()  # a sum uses the update up
            outcome.row = outbox.put(update, outcome.report, client not in order.attackers)
            outcomes.append(outcome)
            self._between()
        self._check_memories(order.state.round)
        return Trained(outcomes, outbox.partial_sum()), outbox.rows()

    def craft(
        self, order: CraftOrder, weights: np.ndarray, *matrices: np.ndarray
    ) -> tuple[Crafted, np.ndarray]:
        with blame(f"the attack in round {order.state.round}"):
            server, device = self._servers_twin, self._device
            coalition = Coalition(
                self._setup, server, order, weights, matrices, device, self._attackers
            )
            crafted, updates = coalition.craft()
        self._check_memories(order.state.round)
        return crafted, updates

    def for_shards(self, method: str, shards: int, keeps_rows: bool, *arguments: Any) -> tuple:
        """`train` or `craft`: its reply with the buffers, its rows, and each shard's columns."""
        reply, rows = getattr(self, method)(*arguments)
        parameters = len(self._network.parameters)
        pieces = cut_for_shards(rows, parameters, shards)
        return (
            (reply, rows[:, parameters:].copy()),
            rows if keeps_rows else rows[:0].copy(),
            *pieces,
        )

    def evaluate(
        self, batches: list[Batch], attack: Memory, weights: np.ndarray
    ) -> list[Tally | None]:
        memory = copy_to(attack, self._device)
        with blame("the evaluation"), with_state(self._setup.config.attack, memory):
            tallies = self._scorer.tally(as_tensor(weights), batches)
        self._memories.check()
        return tallies

    def invert(self, target: Target, weights: np.ndarray) -> Leak:
        gpus = [self._device] if self._device.type == "cuda" else []
        with blame(f"the inversion in round {target.round}"), torch.random.fork_rng(gpus):
            return invert(self._setup, self._train, self._test, weights, target)

    def _check_memories(self, round: int) -> None:
        config = self._setup.config
        self._memories.check(at_any_cost=round in (config.attack.stop, config.rounds))

    def _play_all(
        self, order: TrainOrder, model: Tensor, reporter: Reporter
    ) -> Iterator[tuple[Outcome, Tensor]]:
        setup, state, alone = self._setup, order.state, order.clients
        if can_train_together(setup, self._trainer):
            alone = [client for client in order.clients if client in order.attackers]
            honest = [client for client in order.clients if client not in order.attackers]
            self._network.load(model)
            with blame(f"the clients in round {state.round}"):
                for client, loss, update, kept in train_together(
                    setup, self._trainer, self._train, state, honest
                ):
                    outcome = self._sent(client, update, order, reporter, kept)
                    outcome.loss = loss
                    yield outcome, update
        for client in alone:
            with blame(f"client {client} in round {state.round}"):
                played = self._play(client, order, model, reporter)
            yield played

    def _play(
        self, client: int, order: TrainOrder, model: Tensor, reporter: Reporter
    ) -> tuple[Outcome, Tensor]:
        """State is copied for each client: what one wrote must not reach the next."""
        setup, state, device = self._setup, order.state, self._device
        rows, before = setup.split.of(client), state.clients.get(client, {})
        rng = stream(setup.config.seed, "training", state.round, client)
        shared, own = copy_to(state.algorithm, device), copy_to(before, device)
        task, attacker_state = Task(state.round, client, self._train, rows, rng, shared, own), {}
        if client in order.attackers:
            attack, attacker_state = copy_to(
                (state.attack, state.attackers.get(client, {})), device
            )
            self._network.load(model)
            with reading_only(setup.config.attack, attack, self._has_plugin_attack):
                self._attackers.corrupt(task, state, model, attacker_state)
                update = self._training.update(model, task)
        else:
            update = self._training.update(model, task)
        outcome = self._sent(client, update, order, reporter, copy_to(own, CPU))
        outcome.loss = None if task.loss is None else float(task.loss)
        outcome.metrics |= task.metrics
        outcome.attacker_state = copy_to(attacker_state, CPU)
        return outcome, update

    def _sent(
        self, client: int, update: Tensor, order: TrainOrder, reporter: Reporter, kept: Memory
    ) -> Outcome:
        """An honest client protects its update, in place, and reports on what it then sends."""
        metrics = {}
        if order.protection and client not in order.attackers:
            rng = order.protection.secret.stream("local noise", order.state.round, client)
            metrics = order.protection.apply(update, rng)
        report = reporter.report(client, int(self._setup.counted[client]), update)
        if not isfinite(report.norm) or metrics.get("overflowed"):
            # One overflow must not spoil a client's momentum or control for good.
            kept = order.state.clients.get(client, {})
        return Outcome(report, metrics=metrics, client_state=kept)
