from collections import Counter
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import (
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)
from torch import Tensor

from flray import registry
from flray.attacks.base import Attack, NoAttack
from flray.attacks.finding import Finding
from flray.component import Need, Sizes, metric_name
from flray.data.dataset import DataShape, Samples
from flray.errors import InputError

MOST_PARTS = 20
LARGEST_SHARE = 100


class _IfAnyPartDoes:
    """A class variable of other attacks, which is true of a mix if it is true of any part."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, mix: "Mix | None", owner: type) -> bool:
        return mix is not None and any(getattr(part, self._name) for part in mix.of)


class Mix(Attack):
    """Splits the attackers among several attacks.

    They are dealt out in turn, in the order of their ids, and keep their attack for the whole run.
    Each attack works with its own attackers, state, `start` and `stop`, as it would alone. The
    parameters that every attack takes bind all of them if the mix has them. The success rate is
    over the test inputs of all targeted attacks together; of two or more, each has its own as
    `probe/NAME`.
    """

    name = "mix"
    source = "flray's own"
    needs_honest: ClassVar[Any] = _IfAnyPartDoes()
    needs_last_round: ClassVar[Any] = _IfAnyPartDoes()
    has_own_loss: ClassVar[Any] = _IfAnyPartDoes()
    observes_model: ClassVar[Any] = _IfAnyPartDoes()
    has_goal: ClassVar[Any] = _IfAnyPartDoes()
    has_own_timing: ClassVar[Any] = _IfAnyPartDoes()
    writes_in_place: ClassVar[Any] = _IfAnyPartDoes()

    of: tuple[Attack, ...]
    """The attacks: names, or mappings with parameters."""
    shares: tuple[Annotated[int, Field(ge=1, le=LARGEST_SHARE)], ...] | None = None
    """A whole number for each attack: [3, 1] gives the first three of every four attackers."""

    @field_validator("of", mode="before")
    @classmethod
    def _build_parts(cls, specs: Any, info: ValidationInfo) -> tuple[Attack, ...]:
        listed = specs if isinstance(specs, list | tuple) else [specs] if specs else []
        if not 1 <= len(listed) <= MOST_PARTS:
            raise ValueError(f"must list 1 to {MOST_PARTS} attacks, as in [alie, badnets].")
        parts = tuple(registry.build("attack", spec, info.context or Path()) for spec in listed)
        if any(isinstance(part, Mix) for part in parts):
            raise ValueError("cannot hold another mix. List its attacks here, and use `shares`.")
        if any(isinstance(part, NoAttack) for part in parts):
            raise ValueError("cannot hold `none`. For fewer attackers, lower clients.malicious.")
        return tuple(part.model_copy(deep=True) for part in parts)  # one may be listed twice

    @field_serializer("of")
    def _part_specs(self, parts: tuple[Attack, ...]) -> list[dict[str, Any]]:
        return [part.spec() for part in parts]

    @model_validator(mode="after")
    def _a_share_each(self) -> Self:
        if self.shares is not None and len(self.shares) != len(self.of):
            raise InputError(f"needs a number for each of the {len(self.of)} attacks.", "shares")
        return self

    def model_post_init(self, context: Any) -> None:
        self._state = {"parts": [part.state for part in self.of]}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_state" and value:  # whoever lends the mix its state lends the parts theirs
            for part, memory in zip(self.of, value["parts"], strict=True):
                part._state = memory

    @property
    def labels(self) -> list[str]:
        """A name for each part that a metric can carry."""
        seen: Counter[str] = Counter()
        names = []
        for part in self.of:
            seen[name := metric_name(part.title)] += 1
            names.append(name + f"-{seen[name]}" * (seen[name] > 1))
        return names

    def seat(self, rank: int) -> tuple[int, int]:
        """Which part the attacker of this rank belongs to, and its rank within that."""
        shares = self.shares or (1,) * len(self.of)
        deals, turn = divmod(rank, sum(shares))
        place, earlier = _deal(shares)[turn]
        return place, deals * shares[place] + earlier

    def is_active(self, round: int) -> bool:
        return super().is_active(round) and any(part.is_active(round) for part in self.of)

    def memory_needed(self, sizes: Sizes) -> Need:
        needs = [part.memory_needed(sizes) for part in self.of]
        # A simulation copies the honest updates, to add the other parts'.
        working = max(need.working for need in needs) + sizes.matrix * self.needs_honest
        return Need(working, sum(need.kept for need in needs))

    def check(self, data: DataShape) -> None:
        for part in self.of:
            try:
                part.check(data)
            except InputError as error:
                key = error.key.removeprefix("attack").lstrip(".")
                named = f"{part.title}'s `{key}` " if key else ""
                raise type(error)(named + error.problem, "attack.of") from None

    def observe(self, step: Tensor) -> None:
        for part in self.of:
            part.observe(step.clone())

    def goal(self, x: Tensor, y: Tensor) -> Samples | None:
        targeted = (part for part in self.of if part.has_goal)
        goals = [goal for part in targeted if (goal := part.goal_samples(x.clone(), y.clone()))]
        return Samples(*map(torch.cat, zip(*goals, strict=True))) if goals else None

    def explain(self) -> Finding | None:
        by_part = [(part, part.explain()) for part in self.of]
        if not (found := [finding for _, finding in by_part if finding]):
            return None
        replays = [finding.replay if finding else part.spec() for part, finding in by_part]
        doubts = tuple(doubt for finding in found for doubt in finding.doubts)
        sentences = " ".join(finding.sentence for finding in found)
        return Finding(sentences, self.spec() | {"of": replays}, doubts)


@cache
def _deal(shares: tuple[int, ...]) -> list[tuple[int, int]]:
    """One deal's seats. Each part gets one first, and then they keep near the shares."""
    seats = [(place, earlier) for place, share in enumerate(shares) for earlier in range(share)]
    return sorted(seats, key=lambda seat: seat[1] / shares[seat[0]])
