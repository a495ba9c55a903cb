"""The config's `init`: the stored model that a cell starts from."""

import hashlib
from pathlib import Path
from typing import Any, Self

from pydantic import (
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from flray.component import Component
from flray.errors import InputError
from flray.registry import absolute
from flray.validation import canonical, validate


class Init(Component):
    name = "stored"

    run: str | None = None
    """The id of a finished cell's MLflow run."""
    path: Path | None = None
    """A safetensors file of the model's state dict."""
    cell: str | dict[str, Any] | None = None
    """Another cell of this job: a case's name, or its values on some axes, as `{attack: none}`. On
    the other axes, such as the seed, it has this cell's values."""

    _weights: bytes | None = PrivateAttr(default=None)
    _digest: str = PrivateAttr(default="")

    @field_validator("run")
    @classmethod
    def _an_id(cls, run: str | None) -> str | None:
        if run is not None and not (run := run.strip().lower()).isalnum():
            raise ValueError("must be a run's id alone, as `run_id` in a result has it.")
        return run

    @field_validator("path")
    @classmethod
    def _from_the_file(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        return path and absolute(path, info.context or Path.cwd())

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.cell, self.run, self.path))) != 1:
            raise ValueError("give one of `cell`, `run` and `path`.")
        return self

    @model_serializer(mode="wrap")
    def _without_no_cell(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A cell that runs names its source's run, and so has no such param."""
        return {key: value for key, value in dump(self).items() if key != "cell" or value}

    @property
    def weights(self) -> bytes:
        """The model's flat float32 vector."""
        if self._weights is None:
            raise InputError("has not been loaded: a grid does that when it is prepared.", "init")
        return self._weights

    @property
    def digest(self) -> str:
        """A hash of the weights, or what names them until they are loaded."""
        return self._digest or str(self.run or self.path or self.cell)

    def holding(self, weights: bytes) -> Self:
        loaded = self.model_copy()
        loaded._weights, loaded._digest = weights, hashlib.sha256(weights).hexdigest()
        return loaded


def init_from(values: Any, info: ValidationInfo) -> Init | None:
    if values is None or (isinstance(values, str) and canonical(values) == "none"):
        return None
    if not isinstance(values, dict | Init):
        raise InputError("must be `{cell: CASE}`, `{run: RUN_ID}` or `{path: model.safetensors}`.")
    return validate(Init, values, info.context or Path.cwd())
