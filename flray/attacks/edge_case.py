"""The edge-case backdoor, which mislabels rare images and needs no trigger."""

from math import cos, radians, sin
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PrivateAttr, model_validator
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from flray.attacks.backdoor import Backdoor
from flray.attacks.base import ClientContext, CraftContext, StagedAttack
from flray.attacks.projected_backdoor import clipped, project
from flray.attacks.tools import check_class, check_two_classes, random_rows
from flray.data.dataset import DataShape, Samples, Unsuited, as_tensor
from flray.data.inputs import convert
from flray.data.npz import Npz
from flray.errors import InputError


class EdgeCase(Backdoor, StagedAttack):
    """A backdoor with no trigger: rare images of the class `victim` are labelled `target`.

    The paper's rare images come from a second data set, such as the sevens of ARDIS for EMNIST:
    give one as `path`. Without it, flray's stand-in is the data's own victims, turned by `turn`.
    The success rate is the share of the rare test images that the model calls `target`. A model
    that nobody attacked may call many so, since it has seen none like them: read the clean rate.
    With `path`, the holdout's success rate is of the same test images, so choose nothing by it.
    """

    name = "edge_case"
    source = "Wang et al. 2020"

    victim: NonNegativeInt = 7
    """The class whose rare images are meant, counted from 0; with `path`, their label there."""
    target: NonNegativeInt = 1
    """The class to mistake them for."""
    poison: float = Field(0.5, ge=0, le=1)
    """The share of each attacker's samples that rare ones replace, drawn with repetition."""
    path: Path | None = None
    """An npz file with x_train, y_train, x_test and y_test, whose images are of the data's size."""
    turn: float = Field(60.0, ge=-180, le=180)
    """How far the images are rotated, in degrees anticlockwise. Not used with `path`."""
    radius: PositiveFloat | None = None
    """The paper's PGD attack: after each step, project the model into this distance of the global
    one. `scale` and `replace` come after that. By default nothing is projected."""

    _rare: tuple[Tensor, Tensor] | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _two_classes(self) -> Self:
        if not self.path:
            check_two_classes(self.victim, self.target)
        return self

    @property
    def brings_test_data(self) -> bool:
        return bool(self.path)

    def check(self, data: DataShape) -> None:
        if not data.is_image:
            raise Unsuited(
                f"{self.title} needs images, but a sample has shape {data.sample}. "
                "targeted_label_flip works on any data.",
                "attack",
            )
        check_class("target", self.target, data)
        if not self.path:
            check_class("victim", self.victim, data)
        elif (found := tuple(self._from_file()[0].shape[1:])) != tuple(data.sample):
            raise InputError(
                f"holds images of shape {found}, but the data's have {data.sample}.", "attack.path"
            )

    def poison_data(self, x: Tensor, y: Tensor, context: ClientContext) -> tuple[Tensor, Tensor]:
        rare = self._from_file()[0].to(x) if self.path else self._turned(x[y == self.victim])
        chosen = random_rows(self.poison * bool(len(rare)), y, context.rng)
        context.log("poisoned", bool(len(chosen)))
        drawn = torch.from_numpy(np.resize(context.rng.permutation(len(rare)), len(chosen)))
        poisoned = x.index_copy(0, chosen, rare[drawn.to(x.device)])
        return poisoned, y.index_fill(0, chosen, self.target)

    def after_step(self, context: ClientContext) -> None:
        if self.radius:
            project(context, self.radius)

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        return super().craft(clipped(updates, self.radius) if self.radius else updates, context)

    def goal(self, x: Tensor, y: Tensor) -> Samples:
        rare = self._from_file()[1].to(x) if self.path else self._turned(x[y == self.victim])
        return Samples(rare, y.new_full((len(rare),), self.target))

    def _turned(self, images: Tensor) -> Tensor:
        if not len(images):
            return images
        angle, aspect = radians(self.turn), images.shape[2] / images.shape[3]
        turning = images.new_tensor(
            [[cos(angle), -sin(angle) * aspect, 0], [sin(angle) / aspect, cos(angle), 0]]
        )
        grid = affine_grid(turning.expand(len(images), 2, 3), [*images.shape], align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)

    def _from_file(self) -> tuple[Tensor, Tensor]:
        """The rare training and test images. `check` reads them once, for all the workers."""
        if self._rare is None:
            try:
                self._rare = self._read()
            except InputError as error:
                raise InputError(error.problem, "attack.path") from None
        return self._rare

    def _read(self) -> tuple[Tensor, Tensor]:
        assert self.path
        parts = [(np.asarray(part.x), np.ravel(part.y)) for part in Npz(path=self.path).parts()[:2]]
        if len(parts) < 2 or any(x.ndim not in (3, 4) or len(x) != len(y) for x, y in parts):
            raise InputError("needs images with a label each, in x_train, y_train, x_test, y_test.")
        train, test = (x[y.astype(str) == str(y.dtype.type(self.victim))] for x, y in parts)
        if not (len(train) and len(test)) or train.shape[1:] != test.shape[1:]:
            raise InputError(
                f"needs training and test images of one size with the label {self.victim}. "
                "Set attack.victim to the label of the rare ones."
            )
        read = convert(train, test, "images", None, None)
        train_x, test_x = (Samples(as_tensor(x), torch.empty(len(x))) for x in read[:2])
        return train_x.take(slice(None)).x, test_x.take(slice(None)).x
