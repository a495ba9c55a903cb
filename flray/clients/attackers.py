"""Attackers before their updates are crafted: they poison their data and tamper with training."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from flray.algorithms.personal import KEPT
from flray.attacks.backdoor import OwnPace
from flray.attacks.base import Attack, ClientContext, StagedAttack
from flray.attacks.renewed import RenewsPoison
from flray.attacks.threat import Role, roles_of, seat_of
from flray.cell.cohort import attackers_of
from flray.clients.honest import HonestClients
from flray.clients.step import Assignment, ClientResult, Tampering
from flray.clients.together import Learner
from flray.component import Memory, with_state
from flray.data.dataset import Samples
from flray.errors import CellError
from flray.models.network import CPU
from flray.plugins.memory import reading_only
from flray.randomness import stream
from flray.state.base import State
from flray.state.memory import copy_to

MOST_BYTES_KEPT = 64 << 20  # of poisoned data, in each worker


class Attackers:
    """A cell's attackers, as one worker plays them. `model` is the global one, with its buffers."""

    def __init__(self, honest: HonestClients) -> None:
        self._setup, self.honest, self._data = honest.setup, honest, honest.data
        self._network, self._roles = honest.client_step.network, roles_of(self._setup.config.attack)
        self._kept: dict[int, tuple[Samples, dict[str, float]]] = {}
        self._room = MOST_BYTES_KEPT

    def seat(self, client: int) -> tuple[Role, int]:
        """What this attacker runs, and its rank among those who run that."""
        place, rank = seat_of(self._setup.config.attack, int(self._ids.searchsorted(client)))
        return self._roles[place], rank

    def honest_update(self, client: int, state: State, model: Tensor) -> Tensor:
        """What this attacker would send if it did not attack."""
        kept = self._network.kept_values()
        update = self.honest.step(client, state, model).update
        self._network.load_as(model, kept)
        return update[: len(self._network.parameters)]

    def prepare(
        self, clients: list[int], state: State, model: Tensor
    ) -> tuple[State, dict[str, float]]:
        """The state once these have prepared their attacks' round, and what they have logged."""
        setup, device, logged = self._setup, self._network.device, dict[str, float]()
        memory, owns = copy_to((state.attack, state.attackers), device)
        with with_state(setup.config.attack, memory):
            for client in clients:
                role, _ = self.seat(client)
                assert isinstance(role.attack, StagedAttack)
                self._network.load_as(model, self._trained_layers(client, state, model))
                context = self._context(client, state, model, owns.setdefault(client, {}))
                context.rng = stream(setup.config.seed, "preparation", state.round, client)
                role.attack.prepare(*self._held(client), context)
                logged |= {role.metric(name): value for name, value in context.metrics.items()}
        memory, owns = copy_to((memory, owns), CPU)
        return State(state.round, state.model, attack=memory, attackers=owns), logged

    def step(self, client: int, state: State, model: Tensor) -> tuple[ClientResult, Memory]:
        """An attacker's training, and what the attack remembers for it afterwards."""
        attack, step = self._setup.config.attack, self.honest.client_step
        shared, own = copy_to((state.attack, state.attackers.get(client, {})), self._network.device)
        context = self._context(client, state, model, own)
        self._network.load_as(model, state.clients.get(client, {}).get(KEPT))
        with reading_only(attack, shared, attack.writes_in_place):
            assignment = self._corrupted(self.honest.assignment(client, state.round), context)
            result = step(model, state.algorithm, state.clients.get(client, {}), assignment)
        return result._replace(metrics=context.metrics | result.metrics), copy_to(own, CPU)

    def as_learner(self, client: int) -> Learner | None:
        """What this attacker trains on, if its step is an honest one on data that is at hand."""
        attack = self.seat(client)[0].attack
        if trains_honestly(attack):
            return Learner(client, self._data, self._setup.split.of(client))
        if (
            client not in self._kept
            or _trains_otherwise(attack)
            or isinstance(attack, RenewsPoison)
        ):
            return None
        data, _ = self._kept[client]
        return Learner(client, data, np.arange(len(data.y)))

    def logged(self, client: int) -> dict[str, float]:
        """What such a step logs."""
        return self._kept[client][1] if client in self._kept else _part(self.seat(client)[0])

    def _trained_layers(self, client: int, state: State, model: Tensor) -> Tensor | None:
        """Those that stay with it. A trigger that is learnt on untrained ones would be no use."""
        kept = state.clients.get(client, {}).get(KEPT)
        if kept is not None or not self._network.kept:
            return kept
        assignment = self.honest.assignment(client, state.round)
        return self.honest.client_step.fit_kept(model, None, assignment)

    def _corrupted(self, honest: Assignment, context: ClientContext) -> Assignment:
        """The attacker's assignment in place of its honest one. The network holds the model."""
        role, _ = self.seat(honest.client)
        attack = role.attack
        context.metrics |= _part(role)
        if not attack.trains:
            return honest._replace(rows=honest.rows[:0])
        data, rows = honest.data, honest.rows
        if attack.poisons_data or attack.acts_after_training:
            data = self._poisoned(attack, context)
            rows = np.arange(len(data.y))
        context.rng = stream(self._setup.config.seed, "attack", honest.round, honest.client)
        context.honest_update = partial(_too_late, attack)
        return honest._replace(data=data, rows=rows, tampering=_tampering(attack, *data, context))

    def _poisoned(self, attack: Attack, context: ClientContext) -> Samples:
        """The result is kept where it can be, since poisoning takes longer than a few steps."""
        if context.client in self._kept:
            data, logged = self._kept[context.client]
            context.metrics |= logged
            if isinstance(attack, RenewsPoison):
                attack.renew_poison(*data, context)
            return data
        x, y = attack.poison_data(*self._held(context.client), context)
        if len(x) != len(y):
            raise CellError(f"{attack.title}.poison_data gave {len(x)} inputs but {len(y)} labels.")
        if not len(y):
            context.log("no_samples", 1)
        if attack.poisons_data and not _harms_later(attack):
            context.log("poisoned", self._differs(context.client, x, y))
        can_be_kept = attack.poisons_alike_each_round or isinstance(attack, RenewsPoison)
        if can_be_kept and not attack.writes_in_place:
            self._room -= x.nbytes
            if self._room >= 0:
                self._kept[context.client] = Samples(x, y), dict(context.metrics)
        return Samples(x, y)

    @cached_property
    def _ids(self) -> np.ndarray:
        return attackers_of(self._setup.config.clients, self._setup.config.seed)

    def _held(self, client: int) -> Samples:
        return self._data.take(self._rows(client))

    def _rows(self, client: int) -> Tensor:
        return torch.tensor(self._setup.split.of(client), device=self._network.device)

    def _differs(self, client: int, x: Tensor, y: Tensor) -> bool:
        """The labels mostly tell, which saves a second copy of the inputs in every round."""
        has_same_labels = torch.equal(y, self._data.y[self._rows(client)])
        return not (has_same_labels and torch.equal(x, self._held(client).x))

    def _context(self, client: int, state: State, model: Tensor, own: Memory) -> ClientContext:
        setup, (_, rank) = self._setup, self.seat(client)
        return ClientContext(
            round=state.round,
            rng=stream(setup.config.seed, "poison", client=client),
            client=client,
            rank=rank,
            samples=int(setup.split.sizes[client]),
            data=setup.dataset.shape,
            network=self._network,
            state=own,
            task=setup.config.task,
            model=model[: len(self._network.parameters)],
            honest_update=partial(self.honest_update, client, state, model),
        )


def trains_honestly(attack: Attack) -> bool:
    """Then `craft` gets the updates that its attackers would send if they were honest."""
    return attack.trains and not (attack.poisons_data or _trains_otherwise(attack))


def _trains_otherwise(attack: Attack) -> bool:
    has_own_pace = isinstance(attack, OwnPace) and bool(attack.epochs or attack.lr)
    return has_own_pace or attack.tampers_with_training


def _part(role: Role) -> dict[str, float]:
    return {"part": role.place + 1} if role.label else {}


def _tampering(attack: Attack, x: Tensor, y: Tensor, context: ClientContext) -> Tampering:
    def bound(method: Callable, is_used: bool, *first: Tensor) -> Callable | None:
        return (lambda *given: method(*first, *given, context)) if is_used else None

    tampering = Tampering(
        loss=bound(attack.loss, attack.has_own_loss),
        adjust=bound(attack.adjust_gradient, attack.adjusts_gradient),
        after_training=bound(attack.after_training, attack.acts_after_training, x, y),
    )
    if isinstance(attack, StagedAttack):
        tampering = tampering._replace(after_step=bound(attack.after_step, attack.acts_after_steps))
    if isinstance(attack, OwnPace):
        tampering = tampering._replace(epochs=attack.epochs, lr=attack.lr)
    return tampering


def _harms_later(attack: Attack) -> bool:
    """Whether it can harm by other means than its data."""
    return attack.tampers_with_training or not attack.at_most_scales_updates


def _too_late(attack: Attack) -> Tensor:
    raise CellError(
        f"{attack.title} calls context.honest_update() while it trains. Call it in `poison_data`, "
        "and keep the result in context.state."
    )
