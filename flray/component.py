"""What every attack, defence, algorithm, model and other part of a config has in common."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationInfo, field_validator

from flray.errors import CellError

if TYPE_CHECKING:
    from torch import Tensor

Memory = dict[str, Any]
"""What a component, or one client, remembers between rounds."""


class Settings(BaseModel):
    """A validated, immutable part of a config."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _a_switch_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        # pydantic would read `rounds: yes` as 1.
        annotation = str(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, bool) and not re.search("bool|Any|object", annotation):
            raise ValueError(f"{str(value).lower()} is a switch, and this key is not")
        return value


class Component(Settings):
    """Parameters are pydantic fields; the docstring's first line shows in `flray list`."""

    name: ClassVar[str] = ""
    """A built-in's name in a config. Plugins need none."""
    source: ClassVar[str] = ""
    """The paper or the publisher."""
    revision: ClassVar[int] = 1
    """Raise it when a change alters results, so that finished cells are not reused."""

    _reference: str = PrivateAttr(default="")
    _state: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def state(self) -> dict[str, Any]:
        """Kept across rounds and checkpoints: tensors, arrays, numbers, text, lists and dicts."""
        return self._state

    @property
    def reference(self) -> str:
        """How a config names this component."""
        return self._reference or self.name

    @property
    def title(self) -> str:
        """The reference without a plugin's file or module."""
        return self.reference.rpartition(":")[2] or type(self).__name__

    def spec(self) -> dict[str, Any]:
        """The mapping that builds this component again."""
        return {"name": self.reference, **self.model_dump(mode="json")}


@contextmanager
def remembering(component: Component, memory: Memory) -> Iterator[None]:
    """Inside, `component.state` is `memory`. The run's state owns it, and only lends it."""
    before, component._state = component._state, memory
    try:
        yield
    finally:
        component._state = before


def checked_vector(result: Any, like: "Tensor", method: str) -> "Tensor":
    """What a plugin's `method` returned, in the type and on the device of `like`."""
    import torch  # crypto workers import this module, and never torch

    shape = tuple(getattr(result, "shape", ()))
    if shape != like.shape:
        raise CellError(
            f"{method} must return a vector of {len(like)} values, "
            f"not {type(result).__name__} of shape {shape}."
        )
    return torch.as_tensor(result).detach().to(like)


@dataclass(kw_only=True)
class Context:
    """What a component's method is told about the moment it is called in."""

    round: int
    """Counted from 1."""
    rng: np.random.Generator
    """A random stream of its own, the same in every run of the cell."""
    metrics: dict[str, float] = field(default_factory=dict)
    """What `log` has recorded."""

    def log(self, name: str, value: Any) -> None:
        """Record a number for this round. A second call with the same name replaces it."""
        self.metrics[metric_name(name)] = float(value)


def metric_name(name: str) -> str:
    """`name` in the characters that MLflow takes in a key."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:200] or "_"


def share_of(fraction: float, count: int) -> Decimal:
    """`fraction` x `count` as typed: 0.07 x 100 is 7, not 7.000000000000001."""
    return Decimal(str(fraction)) * count
