"""What `auto` and its replay share: the scene of each round, and the backdoor's trigger."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, NonNegativeInt, PrivateAttr, model_validator
from torch import Tensor

from flray.arithmetic import kernels
from flray.attacks.auto.aims import Aim, BackdoorAim
from flray.attacks.auto.learnt_trigger import LearntTrigger
from flray.attacks.auto.moves import Move
from flray.attacks.auto.own_backdoor import backdoor_for, described, with_samples, without_samples
from flray.attacks.auto.scene import Scene
from flray.attacks.auto.spreading import as_played, following
from flray.attacks.backdoor import Backdoor
from flray.attacks.base import ClientContext, CraftContext, StagedAttack
from flray.component import Need, Sizes, with_state
from flray.data.dataset import DataShape, Samples
from flray.validation import canonical_word

TRIGGER_SAMPLES = 256  # that a round's learning of the trigger reads


class _Hidden:
    """Hides an inherited method, so that a parameter can take its name."""

    def __get__(self, instance: object, owner: type) -> None:
        raise AttributeError


class _IfBackdoor:
    """A class variable of other attacks, which here depends on `goal`."""

    def __get__(self, attack: "MoveAttack | None", owner: type) -> bool:
        return attack is not None and attack.goal == "backdoor"


class _GoalIsAParameter(StagedAttack):
    pass


_GoalIsAParameter.goal = _Hidden()  # type: ignore[assignment, method-assign]


class MoveAttack(_GoalIsAParameter):
    """An attack whose clients train honestly, and then play a move."""

    needs_honest = True
    has_goal: ClassVar[Any] = _IfBackdoor()
    prepares_rounds: ClassVar[Any] = _IfBackdoor()

    goal: Annotated[Literal["harm", "backdoor"], BeforeValidator(canonical_word)] = "harm"  # type: ignore[assignment]
    """`harm` makes the model as bad as it can. `backdoor` makes a trigger work, and leaves the
    model as good as it was."""
    target: NonNegativeInt | None = None
    """For a backdoor among classes: the class that the trigger is to bring about."""
    plant: bool = True
    """False is a backdoor's control: the trigger is learnt, but the updates are honest."""

    _backdoor: Backdoor | None = PrivateAttr(None)
    _bare_data: DataShape | None = PrivateAttr(None)
    _fitted_for: int | None = PrivateAttr(None)
    """The seed of the run to whose samples the backdoor has been fitted."""

    @model_validator(mode="after")
    def _suits_its_goal(self) -> Self:
        if not self.has_goal and (self.target is not None or not self.plant):
            raise ValueError("`target` and `plant` are for a backdoor. Add `goal: backdoor`.")
        return self

    @abstractmethod
    def move(self, scene: Scene, context: CraftContext) -> tuple[Move, float]:
        """This round's move and its strength."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(3 * sizes.matrix, kept=3 * sizes.vector)

    def check(self, data: DataShape) -> None:
        """The trigger fitted here is only a probe's, and that of the rounds before the attack."""
        if self.has_goal:
            self._backdoor, self._fitted_for = backdoor_for(data, self.target), None
            self._bare_data = without_samples(data)

    def prepare(self, x: Tensor, y: Tensor, context: ClientContext) -> None:
        with self._trigger(context.data) as backdoor:
            if context.task.has_classes and isinstance(backdoor, LearntTrigger):
                rows = torch.from_numpy(context.rng.permutation(len(y))[:TRIGGER_SAMPLES])
                backdoor.prepare(x[rows], y[rows], context)

    def goal_samples(self, x: Tensor, y: Tensor) -> Samples | None:
        with self._trigger() as backdoor:
            return backdoor.goal_samples(x, y)

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        if not ((scene := self._scene(updates, context)) and self.plant):
            return updates
        move, strength = self._played(scene, context)
        self.state["drift"] = scene.drift_after(move)
        context.claims = scene.claims(move)
        context.log("strength", strength)
        return scene.rows(move, strength)

    def _played(self, scene: Scene, context: CraftContext) -> tuple[Move, float]:
        """Under gossip only the lead victim is searched on, which bounds the cost."""
        if (victim := context.victim) and victim.lead is not None:
            return following(scene, victim.lead.get("played"))
        move, strength = self.move(scene, context)
        if victim:
            self.state["played"] = as_played(scene, move, strength)
        return move, strength

    def observe(self, step: Tensor) -> None:
        self.state["last_step"] = step

    def _scene(self, updates: Tensor, context: CraftContext) -> Scene | None:
        """None where nothing is left to go by, as when the model has diverged."""
        fork, state, finite = context.fork(), self.state, kernels.finite_rows(updates)
        if not (finite.all() or len(fork.others)):
            return None
        if not finite.all():
            updates = torch.where(finite.to(updates.device)[:, None], updates, fork.others[0])
        if "seed" not in state:
            _, loss = (aim := Aim(context.own, 1.0)).judged(context.model, aim.sample(0))
            state["usual_loss"] = max(loss, 1.0) if isfinite(loss) else 1.0
            state["seed"], state["first_model"] = int(context.rng.integers(2**63)), context.model
            if self.has_goal and not context.own.shape.tokenizer:
                state["own_samples"] = described(context.own.shape, aim.sample(0))
        aim = Aim(context.own, state["usual_loss"])
        if self.has_goal:
            aim = BackdoorAim(context.own, state["usual_loss"], self._triggered)
            with self._trigger(context.own.shape) as backdoor:
                if isinstance(backdoor, LearntTrigger):
                    backdoor.review(aim, context)
            if not len(aim.triggered.y):
                return None
        last = state.get("last_step", torch.zeros_like(context.model)).to(context.model)
        scene = Scene(
            fork=fork,
            own=updates,
            aim=aim,
            layers=context.layers,
            round=context.round,
            seed=state["seed"],
            first_model=state["first_model"],
            last_step=last / context.server_lr,
            drift=state.get("drift", torch.zeros_like(context.model)),
            server_lr=context.server_lr,
        )
        return scene if 0 < scene.length < torch.finfo(updates.dtype).max else None

    def _triggered(self, x: Tensor, y: Tensor) -> Samples:
        return Samples(*(self.goal_samples(x.clone(), y.clone()) or (x[:0], y[:0])))

    @contextmanager
    def _trigger(self, data: DataShape | None = None) -> Iterator[Backdoor]:
        """The plain backdoor that has the trigger, with its part of the state."""
        if data and not self._backdoor:
            self.check(data)
        if self._bare_data and self._fitted_for != self.state.get("seed", self._fitted_for):
            own = with_samples(self._bare_data, self.state["own_samples"])
            self._backdoor, self._fitted_for = backdoor_for(own, self.target), self.state["seed"]
        assert self._backdoor
        with with_state(self._backdoor, self.state.setdefault("trigger", {})):
            yield self._backdoor
