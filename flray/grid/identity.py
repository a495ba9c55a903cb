"""A cell's identity: a hash of all that decides its result, and of nothing else."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flray import plugins
from flray.component import Component
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.grid.corrections import corrections
from flray.simulation import loop

UNDECISIVE = ("data", "resources", "tracking")
# The first release counted these even at their defaults. No key is ever added here.
ALWAYS_COUNTED = (
    *("seed", "rounds", "partition", "model", "clients", "training", "server", "evaluation"),
    *("attack", "defense", "encryption"),
)


def cell_id(config: Config, dataset: Dataset) -> str:
    defaults = {key: field.default for key, field in type(config).model_fields.items()}
    decisive = {
        key: _essence(value)
        for key, value in config
        if key in ALWAYS_COUNTED or not (key in UNDECISIVE or _is_default(value, defaults[key]))
    }
    if corrected := corrections(config):
        decisive["corrections"] = corrected
    holdout = config.data.holdout_count(len(dataset.y_train))
    data = [dataset.fingerprint, holdout, config.data.revision]
    return short_hash(decisive | {"data": data, "loop": loop.REVISION})


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:24]


def _is_default(value: Any, default: Any) -> bool:
    """A component's default is a name. A raised revision makes it another component."""
    if isinstance(value, Component) and isinstance(default, str):
        return _essence(value) == {"<code>": [default, 0, None]}
    return value == default and not isinstance(value, Path)


def _essence(value: Any) -> Any:
    """Defaults are left out, so that a key added in a later release changes no identity."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        essence = {k: _essence(v) for k, v in value if not _is_default(v, fields[k].default)}
        if isinstance(value, Component):
            source = plugins.source_of(value.reference)
            revisions = [vars(base).get("revision", 1) - 1 for base in type(value).__mro__]
            essence["<code>"] = [value.title, sum(revisions), source and source.digest]
        return essence
    if isinstance(value, Path) and value.is_file():
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return [_essence(item) for item in value] if isinstance(value, list | tuple) else value
