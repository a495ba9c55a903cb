"""Attackers before their updates are crafted: they poison their data and tamper with training."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from flray.attacks.backdoor import Backdoor, OwnPace
from flray.attacks.base import Attack, ClientContext, StagedAttack
from flray.attacks.threat import Role, roles_of, seat_of
from flray.cell.cohort import attackers_of
from flray.cell.setup import Setup
from flray.clients.step import LocalTraining, Tampering, Task
from flray.component import Memory, with_state
from flray.data.dataset import Samples
from flray.errors import CellError
from flray.models.network import CPU
from flray.randomness import stream
from flray.state.base import State, copy_to


class Attackers:
    """A cell's attackers, as one worker plays them. `model` is the global one, with its buffers."""

    def __init__(self, setup: Setup, training: LocalTraining, data: Samples) -> None:
        self._setup, self._training, self._data = setup, training, data
        self._network, self._roles = training.network, roles_of(setup.config.attack)

    def seat(self, client: int) -> tuple[Role, int]:
        """What this attacker runs, and its rank among those who run that."""
        place, rank = seat_of(self._setup.config.attack, int(self._ids.searchsorted(client)))
        return self._roles[place], rank

    def honest_update(self, client: int, state: State, model: Tensor) -> Tensor:
        """What it would send if it did not attack. No state changes."""
        setup, device = self._setup, self._network.device
        rng = stream(setup.config.seed, "training", state.round, client)
        shared, own = copy_to((state.algorithm, state.clients.get(client, {})), device)
        task = Task(state.round, client, self._data, setup.split.of(client), rng, shared, own)
        update = self._training.update(model, task)[: len(self._network.parameters)].clone()
        self._network.load(model)
        return update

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
                self._network.load(model)
                context = self._context(client, state, model, owns.setdefault(client, {}))
                context.rng = stream(setup.config.seed, "preparation", state.round, client)
                role.attack.prepare(*self._held(client), context)
                logged |= {role.metric(name): value for name, value in context.metrics.items()}
        memory, owns = copy_to((memory, owns), CPU)
        return State(state.round, state.model, attack=memory, attackers=owns), logged

    def corrupt(self, task: Task, state: State, model: Tensor, own: Memory) -> None:
        """Turn an honest client's task into an attacker's. The network holds the global model."""
        role, _ = self.seat(task.client)
        attack = role.attack
        if role.label:
            task.metrics["part"] = role.place + 1
        if not attack.trains:
            task.rows = task.rows[:0]
            return
        context = replace(self._context(task.client, state, model, own), metrics=task.metrics)
        x, y = attack.poison_data(*self._held(task.client), context)
        if len(x) != len(y):
            raise CellError(f"{attack.title}.poison_data gave {len(x)} inputs but {len(y)} labels.")
        if not len(y):
            context.log("no_samples", 1)
        if attack.overrides("poison_data") and not _harms_later(attack):
            context.log("poisoned", self._differs(task.client, x, y))
        context.rng = stream(self._setup.config.seed, "attack", task.round, task.client)
        context.honest_update = partial(_too_late, attack)
        task.data, task.rows = Samples(x, y), np.arange(len(y))
        task.tampering = _tampering(attack, x, y, context)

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
            model=model[: len(self._network.parameters)],
            honest_update=partial(self.honest_update, client, state, model),
        )


def trains_honestly(attack: Attack) -> bool:
    """Then `craft` gets the updates that its attackers would send if they were honest."""
    has_own_pace = isinstance(attack, OwnPace) and bool(attack.epochs or attack.lr)
    tampers = attack.overrides("poison_data") or _tampers(attack)
    return attack.trains and not (has_own_pace or tampers)


def _tampering(attack: Attack, x: Tensor, y: Tensor, context: ClientContext) -> Tampering:
    def bound(method: str, *arguments: Tensor) -> Callable | None:
        if not _has(attack, method):
            return None
        return partial(getattr(attack, method), *arguments, context=context)

    pace = (attack.epochs, attack.lr) if isinstance(attack, OwnPace) else (None, None)
    inspect = partial(attack.after_training, x, y, context)
    return Tampering(
        bound("loss"),
        bound("adjust_gradient"),
        inspect if attack.overrides("after_training") else None,
        *pace,
        bound("after_step"),
    )


def _has(attack: Attack, method: str) -> bool:
    is_a_step = hasattr(StagedAttack if isinstance(attack, StagedAttack) else Attack, method)
    return is_a_step and attack.overrides(method)


def _tampers(attack: Attack) -> bool:
    steps = ("loss", "adjust_gradient", "after_step", "after_training")
    return any(_has(attack, step) for step in steps)


def _harms_later(attack: Attack) -> bool:
    """A backdoor's `craft` only scales what its data has taught."""
    return type(attack).craft not in (Attack.craft, Backdoor.craft) or _tampers(attack)


def _too_late(attack: Attack) -> Tensor:
    raise CellError(
        f"{attack.title} calls context.honest_update() while it trains. Call it in `poison_data`, "
        "and keep the result in context.state."
    )
