"""Decides when the finished cells of a plugin can be reused.

They are reused while its code, its parameters and all that it lists in `depends_on` are unchanged.
A plugin that lists nothing must be plain computation, or it runs again every time.
"""

import hashlib
import os
import re
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from flray.component import Component
from flray.plugins import files
from flray.plugins.loading import source_of, this_run
from flray.plugins.parameters import named_paths
from flray.plugins.purity import outside_access
from flray.plugins.reach import Reach

VARIABLE = re.compile(r"\$\{?(\w+)\}?")
UNKNOWN, LIVE, LIBRARY = "whatever ", "the class ", "the version of "
"""How the names start of an undeclared input, a class without a file, and a library."""

_installed_version = lru_cache(version)


def version_of(plugin: Component) -> dict[str, str]:
    """Hashes all that its result depends on besides its parameters, by a readable name."""
    if source := source_of(plugin.reference):
        found = dict(source.code)
    else:
        parts = sorted((name, each.digest()) for name, each in Reach(plugin).hashes.items())
        found = {f"{LIVE}{plugin.title}": hashlib.sha256(repr(parts).encode()).hexdigest()}
    found |= {f"{LIBRARY}{name}": _installed_version(name) for name in plugin.libraries}
    paths = input_paths(plugin)
    if why_unknown(plugin):
        return found | {f"{UNKNOWN}{plugin.title} reads": repr([this_run(), paths])}
    found |= {typed: repr(os.environ.get(name)) for typed, name in variables_of(plugin).items()}
    return found | {name: digest_in_run(path, this_run()) for name, path in paths.items()}


def why_unknown(plugin: Component) -> str | None:
    """Why flray cannot tell what the plugin's result depends on, or None if it can."""
    if not _declares(plugin):
        if source := source_of(plugin.reference):
            found = source.outside_access
        else:
            reach = Reach(plugin)
            found = outside_access(reach.code, reach.borrowed)
        if found:
            return (
                f"its code uses {found}, and so may read files or the environment. List those in "
                'the class, as in `depends_on = ["table.csv", "$SCALE"]`, or `[]` for none'
            )
    for path in input_paths(plugin).values():
        if (digest := digest_in_run(path, this_run())) in (files.ABSENT, files.TOO_LARGE):
            return f"it depends on {path}, which is {digest}"
    return None


def declared_paths(plugin: Component) -> dict[str, Path]:
    """The paths in `depends_on`. A relative one starts at the plugin's file."""
    names = (name for name in _listed(plugin) if not VARIABLE.fullmatch(name))
    paths = {name: Path(os.path.expandvars(name)).expanduser() for name in names}
    return {name: files.resolved(_folder(plugin) / path) for name, path in paths.items()}


def variables_of(plugin: Component) -> dict[str, str]:
    """The names of the environment's variables in `depends_on`, by how they are written there."""
    return {each[0]: each[1] for each in map(VARIABLE.fullmatch, _listed(plugin)) if each}


def _folder(plugin: Component) -> Path:
    source = source_of(plugin.reference)
    return (source.root / source.entry).parent if source else Path.cwd()


def _declares(plugin: Component) -> bool:
    """Whether it sets `depends_on`. A base class in another file cannot speak for it."""
    owner = next(each for each in type(plugin).__mro__ if "depends_on" in vars(each))
    return plugin.depends_on is not None and owner.__module__ == type(plugin).__module__


def _listed(plugin: Component) -> list[str]:
    listed = plugin.depends_on or ()
    return [str(listed)] if isinstance(listed, str | Path) else list(map(str, listed))


def input_paths(plugin: Component) -> dict[str, Path]:
    """The paths in `depends_on` and in its parameters. Text counts only with `depends_on`."""
    kinds = Path if plugin.depends_on is None else str | Path
    named = {key: value for key, value in named_paths(plugin).items() if isinstance(value, kinds)}
    paths = {f"{plugin.title}'s `{key}`": files.resolved(value) for key, value in named.items()}
    relative = ((key, value) for key, value in named.items() if not Path(value).is_absolute())
    beside = {key: files.resolved(_folder(plugin) / value) for key, value in relative}
    paths |= {
        f"`{key}` beside {plugin.title}": p for key, p in beside.items() if p not in paths.values()
    }
    return declared_paths(plugin) | {name: p for name, p in paths.items() if files.signature(p)}


@lru_cache(1024)
def digest_in_run(path: Path, run: str) -> str:
    """Hashes a path once in each run, however many cells ask."""
    return files.digest(path)
