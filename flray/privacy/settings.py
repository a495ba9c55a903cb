"""The settings of the gradient inversion attack: the config's `evaluation.inversion`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from flray.component import Settings
from flray.privacy.base import require_extra
from flray.validation import validate


class Inversion(Settings):
    """A curious server tries to recover training images from what it is shown."""

    rounds: tuple[PositiveInt, ...] = Field((1,), min_length=1)
    """The rounds whose updates it attacks."""
    views: int = Field(3, ge=1, le=1000)
    """The most vectors that it attacks in a round: updates, bucket means or sums."""
    samples: int = Field(64, ge=1, le=1024)
    """The most images that it optimises for one vector."""
    iterations: int = Field(300, ge=0, le=100_000)
    """The iterations of that optimisation."""

    @field_validator("rounds", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else [given]

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        self.__dict__["rounds"] = tuple(sorted(set(self.rounds)))
        require_extra("skimage", "scikit-image")
        return self


def _section_or_none(given: Any, info: ValidationInfo) -> Inversion | None:
    return None if given is None else validate(Inversion, given, info.context or Path())


OptionalInversion = Annotated[Inversion | None, BeforeValidator(_section_or_none)]
