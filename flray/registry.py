"""Turns `krum`, `{name: krum, f: 2}` or `my_file.py:Name` into a validated component."""

import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BeforeValidator, PlainSerializer

import flray
from flray import plugins
from flray.component import Component
from flray.errors import InputError, check_printable, suggestion
from flray.validation import TRY_SEVERAL, canonical, validate

# kind: (the package that holds the built-ins, the module of the base class, the base class)
KINDS = {
    "data": ("flray.data", "base", "DataSource"),
    "task": ("flray.tasks", "base", "Task"),
    "partition": ("flray.data", "partitions", "Partition"),
    "model": ("flray.models", "base", "Model"),
    "protocol": ("flray.protocols", "base", "Protocol"),
    "graph": ("flray.graphs", "base", "Graph"),
    "speed": ("flray.protocols", "speeds", "Speed"),
    "selection": ("flray.selection", "base", "Selection"),
    "compression": ("flray.compression", "base", "Compression"),
    "algorithm": ("flray.algorithms", "base", "ClientAlgorithm"),
    "schedule": ("flray.training", "schedules", "Schedule"),
    "optimizer": ("flray.optimizers", "base", "ServerOptimizer"),
    "attack": ("flray.attacks", "base", "Attack"),
    "defense": ("flray.defenses", "base", "Defense"),
    "step": ("flray.defenses.steps", "base", "Step"),
    "encryption": ("flray.crypto", "base", "Scheme"),
    "privacy": ("flray.privacy", "base", "Privacy"),
}
LISTS = {"steps": "step", "probes": "attack", "of": "attack"}
"""The keys that list components, with their kind. Any other key that holds one is named as it."""

_refusal: ContextVar[str | None] = ContextVar("refusal", default=None)


@contextmanager
def only_built_ins(advice: str) -> Iterator[None]:
    """Within it, any other name is refused with this advice, before any of its code is loaded."""
    token = _refusal.set(advice)
    try:
        yield
    finally:
        _refusal.reset(token)


def base_class(kind: str) -> type[Component]:
    package, module, name = KINDS[kind]
    return getattr(import_module(f"{package}.{module}"), name)


@cache
def built_ins(kind: str) -> dict[str, type[Component]]:
    """Every named class of this kind in its package: adding a file is all it takes."""
    package, base = import_module(KINDS[kind][0]), base_class(kind)
    found = {
        member.name: member
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        for member in vars(import_module(module.name)).values()
        if inspect.isclass(member) and issubclass(member, base) and member.name
    }
    return dict(sorted(found.items()))


def installed(kind: str) -> dict[str, str]:
    """The plugins that other packages register in the entry-point group `flray.<kind>`."""
    return {canonical(point.name): point.value for point in entry_points(group=f"flray.{kind}")}


def find(kind: str, name: str, folder: Path) -> tuple[type[Component], str]:
    """The class that `name` means, and a reference to it that holds from any folder."""
    if (reference := canonical(name)) in built_ins(kind):
        return built_ins(kind)[reference], reference
    if advice := _refusal.get():
        raise InputError(f"{name!r} is no part of flray, and would run other code. {advice}")
    if in_library := _ecosystem().load(name):
        found, reference = in_library
    elif ":" in name:
        found, reference = plugins.load(name, folder)
    elif reference in installed(kind):
        found, reference = plugins.load(installed(kind)[reference], folder)
    elif name.endswith(".py"):
        raise InputError(f"name the class too, as in '{name}:MyClass'.")
    else:
        check_printable(name)
        choices = [*built_ins(kind), *installed(kind)]
        raise InputError(f"there is no {kind} '{name}'. {suggestion(reference, choices)}")
    found = _ecosystem().adapter_for(kind, found) or found
    if not (inspect.isclass(found) and issubclass(found, base_class(kind))):
        raise InputError(f"'{name}' must be a subclass of {_importable_base(kind)}.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"'{name}' must define {' and '.join(missing)}().")
    return found, reference


def _ecosystem() -> ModuleType:
    """The adapters are components themselves, so they are imported as the built-ins are."""
    return import_module("flray.ecosystem.naming")


def _importable_base(kind: str) -> str:
    if kind == "defense":
        return "flray.Rule or flray.Selector"
    name = KINDS[kind][2]
    return f"flray.{name}" if name in flray.__all__ else ".".join(KINDS[kind])


def build(kind: str, spec: Any, folder: Path) -> Any:
    """The component that `spec` describes. Relative paths start at `folder`."""
    if isinstance(spec, base_class(kind)):
        return spec
    if inspect.isclass(spec) and (adapter := _ecosystem().adapter_for(kind, spec)):
        name = f"{spec.__module__}:{spec.__name__}"
        spec = name if _ecosystem().load(name) else adapter
    if inspect.isclass(spec) and issubclass(spec, base_class(kind)):
        return build(kind, validate(spec, {}, folder), folder)
    parameters = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name_key = next((key for key in parameters if canonical(key) == "name"), None)
    if name_key is None:
        raise InputError(f"needs a name. {suggestion('', built_ins(kind))}")
    name = parameters.pop(name_key)
    if name is None or name is False or (isinstance(name, str) and not name.strip()):
        if "none" not in built_ins(kind):
            raise InputError(
                "is empty. Give a name, with any parameters indented beneath it, or remove the "
                f"line. {suggestion('', built_ins(kind))}"
            )
        name = "none"
    if not isinstance(name, str):
        hint = TRY_SEVERAL if isinstance(name, list) else ""
        raise InputError(f"must be a name, or a mapping of `name` and parameters.{hint}")
    found, reference = find(kind, name.strip(), folder)
    component = validate(found, parameters, folder)
    moved = {key: new for key, old in component if (new := _from_folder(old, folder)) is not old}
    component = component.model_copy(update=moved) if moved else component
    component._reference = reference
    return component


def built(kind: str) -> BeforeValidator:
    """A validator for a field that holds a component of this kind. `AsSpec` serialises it."""
    return BeforeValidator(lambda spec, info: build(kind, spec, info.context))


AsSpec = PlainSerializer(lambda component: component.spec())


def absolute(path: Path | str, folder: Path) -> Path:
    return (folder / Path(path).expanduser()).resolve()


def folder_or_name(given: str | Path, folder: Path | None) -> str | Path:
    """A Path, unless it can be a name on the Hugging Face hub and is no folder."""
    is_a_path = str(given).startswith((".", "/", "~")) or str(given).count("/") > 1
    return Path(given) if is_a_path or ((folder or Path()) / given).is_dir() else given


def _from_folder(value: Any, folder: Path) -> Any:
    """`value` with every Path in it made absolute, or the same object if it holds no Path."""
    if isinstance(value, Path):
        return absolute(value, folder)
    if type(value) not in (dict, list, tuple):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    moved = [_from_folder(item, folder) for item in items]
    if all(new is old for new, old in zip(moved, items, strict=True)):
        return value
    return dict(zip(value, moved, strict=True)) if isinstance(value, dict) else type(value)(moved)
