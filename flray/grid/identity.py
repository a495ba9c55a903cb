"""A cell's identity: a hash of all that decides its result, and of nothing else."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flray import plugins
from flray.attacks.base import NoAttack
from flray.component import Component
from flray.config.init import Init
from flray.config.schema import Config
from flray.data.base import holdout_size
from flray.data.dataset import Dataset
from flray.grid.corrections import corrections
from flray.models.transformer import Transformers
from flray.plugins import files, live
from flray.plugins.parameters import named_paths
from flray.simulation import loop

UNDECISIVE = ("data", "task", "resources", "tracking")
# The first release counted these even at their defaults. No key is ever added here.
ALWAYS_COUNTED = (
    *("seed", "rounds", "partition", "model", "clients", "training", "server", "evaluation"),
    *("attack", "defense", "encryption"),
)


Code = Callable[[Component], str | None]


def _whole_code(component: Component) -> str | None:
    if source := plugins.source_of(component.reference):
        return source.digest
    return live.digest(component) if live.is_live(component) else None


def _relevant_code(component: Component) -> str | None:
    source = plugins.source_of(component.reference)
    return source.relevant(component.title).text if source else _whole_code(component)


def cell_id(
    config: Config, dataset: Dataset, adapted: Sequence[str] = (), code: Code = _whole_code
) -> str:
    """`adapted` names what flray does to this cell's model that the first release did not."""
    defaults = {key: field.default for key, field in type(config).model_fields.items()}
    decisive = {
        key: _essence(value, code)
        for key, value in config
        if key in ALWAYS_COUNTED or not (key in UNDECISIVE or _is_default(value, defaults[key]))
    }
    if corrected := [*corrections(config), *adapted]:
        decisive["corrections"] = corrected
    data = [dataset.fingerprint, holdout_size(config.data, dataset), config.data.server_share]
    return short_hash(decisive | {"data": data, "loop": loop.REVISION})


def essence_id(config: Config, dataset: Dataset, adapted: Sequence[str] = ()) -> str:
    """As the id, but the same after an edit to a plugin's file that cannot reach its class."""
    return cell_id(config, dataset, adapted, _relevant_code)


def lineage_id(config: Config, dataset: Dataset, adapted: Sequence[str] = ()) -> str:
    """The same for cells that differ only in their number of rounds."""
    return essence_id(config.model_copy(update={"rounds": 0}), dataset, adapted)


def family_id(config: Config, dataset: Dataset, adapted: Sequence[str] = ()) -> str:
    """The same for cells that differ only in their attack, and in the attacks that they measure."""
    evaluation = config.evaluation.model_copy(update={"probes": ()})
    calm = config.model_copy(update={"attack": NoAttack(), "evaluation": evaluation})
    return cell_id(calm, dataset, adapted)


def code_of(component: Component) -> str:
    """Changes with whatever decides its results and is not in its parameters as they read.

    Empty for a built-in that was never revised.
    """
    if isinstance(component, Init):
        return component.digest
    paths = (value for value in named_paths(component).values() if isinstance(value, Path))
    read = [files.digest(path) for path in paths if path.is_file()]
    parts = [_revision(component), _relevant_code(component), read]
    return short_hash(parts) if any(parts) else ""


def setting_id(config: Config) -> str:
    """Of the config as it is written, whatever its files hold."""
    return short_hash(config.model_dump(mode="json", exclude={"resources", "tracking"}))


def contents(config: Config, dataset: Dataset) -> dict[str, str]:
    """The digests that go into the id, by a name for the user: to tell which one has changed."""
    found = {"the data": dataset.fingerprint}
    if config.init:
        found["the model of `init`"] = config.init.digest
    for plugin in config.plugins():
        source = plugins.source_of(plugin.reference)
        texts = source.files if source else {f"the class {plugin.title}": live.digest(plugin)}
        found |= {name: short_hash(text) for name, text in texts.items()}
        paths = (value for value in named_paths(plugin).values() if isinstance(value, Path))
        found |= {str(path): files.digest(path) for path in paths if path.is_file()}
    return found


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:24]


def _revision(component: Component) -> int:
    return sum(vars(base).get("revision", 1) - 1 for base in type(component).__mro__)


def _is_default(value: Any, default: Any) -> bool:
    """A component's default is a name. A raised revision makes it another component."""
    if isinstance(value, Component) and isinstance(default, str):
        return _essence(value) == {"<code>": [default, 0, None]}
    return value == default and not isinstance(value, Path)


def _essence(value: Any, code: Code = _whole_code) -> Any:
    """Defaults are left out, so that a key added in a later release changes no identity."""
    if isinstance(value, Init):
        return value.digest
    if isinstance(value, BaseModel):
        defaults = {key: field.default for key, field in type(value).model_fields.items()}
        essence = {k: _essence(v, code) for k, v in value if not _is_default(v, defaults[k])}
        if isinstance(value, Transformers):  # the data's fingerprint holds the weights themselves
            essence = {k: v for k, v in essence.items() if k not in ("id", "hub_revision")}
        if isinstance(value, Component):
            essence["<code>"] = [value.title, _revision(value), code(value)]
        return essence
    if isinstance(value, Path) and value.is_file():
        return files.digest(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return [_essence(item, code) for item in value] if isinstance(value, list | tuple) else value
