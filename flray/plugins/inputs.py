"""The rule for reusing a plugin's cells.

They are reused while its code, its parameters and all that it lists in `depends_on` are unchanged.
A plugin that lists nothing must be plain computation, or it runs again every time.
"""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from flray.component import Component
from flray.plugins import files
from flray.plugins.loading import source_of, this_run
from flray.plugins.parameters import named_paths
from flray.plugins.purity import way_out
from flray.plugins.reach import Reach


def version_of(plugin: Component) -> dict[str, str]:
    """Digests of all that its result depends on besides its parameters, by a name for the user."""
    if source := source_of(plugin.reference):
        found = dict(source.code)
    else:
        parts = sorted((name, each.digest()) for name, each in Reach(plugin).hashes.items())
        found = {f"the class {plugin.title}": hashlib.sha256(repr(parts).encode()).hexdigest()}
    paths = _paths(plugin)
    if why_unknown(plugin):
        return found | {f"whatever {plugin.title} reads": repr([this_run(), paths])}
    variables = (name for name in _listed(plugin) if name.startswith("$"))
    found |= {name: repr(os.environ.get(name[1:])) for name in variables}
    return found | {name: _digest(path, this_run()) for name, path in paths.items()}


def why_unknown(plugin: Component) -> str | None:
    """Why nobody can tell what its result depends on, if so."""
    if plugin.depends_on is None:
        if source := source_of(plugin.reference):
            found = source.way_out
        else:
            reach = Reach(plugin)
            found = way_out(reach.code, reach.borrowed)
        if found:
            return (
                f"its code uses {found}, and so may read files or the environment. List those in "
                'the class, as in `depends_on = ["table.csv", "$SCALE"]`, or `[]` for none'
            )
    for path in _paths(plugin).values():
        if (digest := _digest(path, this_run())) in (files.ABSENT, files.TOO_LARGE):
            return f"it depends on {path}, which is {digest}"
    return None


def declared_paths(plugin: Component) -> dict[str, Path]:
    """Those in `depends_on`. A relative one starts at the plugin's file."""
    source = source_of(plugin.reference)
    folder = (source.root / source.entry).parent if source else Path.cwd()
    names = (name for name in _listed(plugin) if not name.startswith("$"))
    return {name: files.resolved(folder / Path(name).expanduser()) for name in names}


def _listed(plugin: Component) -> list[str]:
    listed = plugin.depends_on or ()
    return [str(listed)] if isinstance(listed, str | Path) else list(map(str, listed))


def _paths(plugin: Component) -> dict[str, Path]:
    """With those that its parameters name. A text is no path to code that reads nothing."""
    kinds = Path if plugin.depends_on is None else str | Path
    named = ((key, value) for key, value in named_paths(plugin).items() if isinstance(value, kinds))
    paths = {f"{plugin.title}'s `{key}`": files.resolved(value) for key, value in named}
    return declared_paths(plugin) | {name: p for name, p in paths.items() if files.signature(p)}


@lru_cache(1024)
def _digest(path: Path, run: str) -> str:
    """Once for a run, however many cells ask."""
    return files.digest(path)
