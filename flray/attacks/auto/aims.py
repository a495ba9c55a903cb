"""What the attackers want of a model, as a score on their own samples."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, isfinite
from typing import ClassVar

import torch
from torch import Tensor

from flray.attacks.auto.moves import Move
from flray.attacks.foresight import AttackerData
from flray.data.dataset import Samples

CLEAN_WEIGHT = 3.0
FINITE_LOSS = 0.999  # the most that it counts for, so that divergence counts for more


@dataclass(frozen=True)
class Aim:
    """To make the model useless."""

    leads: ClassVar[tuple[Move, ...]] = (Move(), Move(direction="uphill"))
    """The pushes with which every support, origin and role is tried."""
    steady: ClassVar[tuple[Move, ...]] = (Move(direction="both"), Move(direction="lasting"))
    """Those whose harm builds up, which one round cannot show."""
    slow: ClassVar[tuple[Move, ...]] = (
        Move(direction="up"),
        Move(direction="up", form="spread"),
        Move(direction="sideways", origin="last"),
    )
    """Forms of a push that honest clients hardly undo, whose harm shows after dozens of rounds."""
    pushes: ClassVar[tuple[Move, ...]] = (
        *leads,
        *steady,
        *slow[:2],
        *(Move(direction=name) for name in ("overturn", "along", "one_answer", "shrink", "back")),
        *(Move(direction=name) for name in ("rewind", "kept", "across", "aslant")),
        Move(form="spread"),
        *(Move(direction=name, form="signs") for name in ("against", "shrink")),
    )
    heats: ClassVar[tuple[int, int, int]] = (3, 6, 45)
    """The rounds that are played ahead, by fewer and fewer plans."""
    wants_any_length: ClassVar[bool] = True
    """The farther a push gets, the better."""

    own: AttackerData
    usual_loss: float
    """At least 1. It keeps a huge loss from counting for more than wrong answers do."""
    _samples: dict[int, Samples] = field(default_factory=dict, init=False)

    @property
    def ruin(self) -> float:
        """A harm beyond which there is nothing left to search for."""
        return 1.85 if self.own.task.has_right_answers else 0.99

    @property
    def most(self) -> float:
        """The harm of a model that has diverged."""
        return 2.0 if self.own.task.has_right_answers else 1.0

    def harm(self, model: Tensor) -> float:
        """From 0 to 2: the share of wrong answers, and the loss pressed below 1."""
        wrong, loss = self.judged(model, self.sample(0))
        if not isfinite(loss):
            return self.most
        return wrong + min(loss / (loss + self.usual_loss), FINITE_LOSS)

    def direction(self, name: str, model: Tensor, round: int) -> Tensor:
        """On other samples than the harm's, or a gradient would seem better than it is."""
        x, y = samples = self.sample(round)
        if name == "one_answer":  # the last in order, which is much the same in every round
            return -self.own.gradient(model, Samples(x, y.unique(dim=0)[-1].expand_as(y).clone()))
        if name == "overturn" and self.own.task.has_right_answers:
            right = torch.cat(
                [self.own.task.is_right(*each) for each in self.own.outputs(model, samples)]
            )
            samples = (
                Samples(x[right], y[right])
                if right.shape == y.shape[:1] and right.any()
                else samples
            )
        return self.own.gradient(model, samples)

    def sample(self, draw: int) -> Samples:
        if draw not in self._samples:
            self._samples[draw] = self.own.sample(draw)
        return self._samples[draw]

    @torch.no_grad()
    def judged(self, model: Tensor, samples: Samples) -> tuple[float, float]:
        """The share of wrong answers, and the mean loss."""
        task, wrong, loss = self.own.task, 0.0, 0.0
        for output, y in self.own.outputs(model, samples):
            share = len(y) / len(samples.y)
            loss += float(task.loss(output, y)) * (task.weight(y) / task.weight(samples.y))
            if task.has_right_answers:
                wrong += (1 - float(task.is_right(output, y).float().mean())) * share
        return wrong, 0.0 if loss < 0 else loss


@dataclass(frozen=True)
class BackdoorAim(Aim):
    """To make the trigger work, and change nothing else."""

    leads = (Move(direction="trained"), Move(direction="poisoned"), Move(direction="trigger"))
    steady, slow = (leads[0], leads[0].but(origin="own")), ()
    pushes = (*leads, *(lead.but(form=form) for lead in leads for form in ("signs", "spread")))
    wants_any_length = False
    heats = (2, 3, 6)

    trigger: Callable[[Tensor, Tensor], Samples]
    """Puts the trigger into samples, and gives the answers that the attackers want."""

    @property
    def ruin(self) -> float:
        return inf

    def harm(self, model: Tensor) -> float:
        wrong, loss = self.judged(model, self.triggered)
        missed = wrong + (loss / (loss + 4 * self.usual_loss) if isfinite(loss) else 1)
        return 2 - missed - CLEAN_WEIGHT * super().harm(model)

    def direction(self, name: str, model: Tensor, round: int) -> Tensor:
        x, y = clean = self.sample(round)
        triggered = self.trigger(x, y)
        if not len(triggered.y):
            return model * 0
        if name == "trained":  # one gradient points mostly where honest clients push back hardest
            return self.own.fit(model, Samples(*map(torch.cat, zip(clean, triggered, strict=True))))
        wanted = -self.own.gradient(model, triggered)
        if name == "poisoned":
            return wanted - self.own.gradient(model, clean)
        # Less what would give the same answers without the trigger, which honest clients undo.
        others = x[y != triggered.y[0]] if self.own.task.has_classes else x
        plain = others if len(others) == len(triggered.y) else x[: len(triggered.y)]
        return wanted + self.own.gradient(model, Samples(plain, triggered.y))

    @cached_property
    def triggered(self) -> Samples:
        return self.trigger(*self.sample(0))
