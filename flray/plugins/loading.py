"""Loads a user's classes, and carries their source to processes on other machines."""

import ast
import atexit
import importlib
import importlib.util
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from flray.errors import InputError, suggestion
from flray.plugins import files, reads
from flray.plugins.source import Source, imported_names, read_file, read_module

_sources: dict[str, Source] = {}  # by the reference's file or module
# By module name. The folder counts too, since a plugin may read the files that lie beside it.
_imported: dict[str, tuple[Path, str]] = {}  # with the digest of the source that it came from
_versions: dict[Path, files.Signature] = {}  # of each user's module's file, when it was imported
_roots: set[str] = set()
_user_files: set[str] = set()


def load(name: str, folder: Path) -> tuple[Any, str]:
    """The object behind `my_file.py:Name` or `package.module:Name`, and its full reference."""
    where, _, attribute = (part.strip() for part in name.rpartition(":"))
    if where.endswith(".py"):
        where = str((folder / Path(where).expanduser()).resolve())
    try:
        source = read_file(Path(where)) if where.endswith(".py") else read_module(where, folder)
        module = _import(source, source.root)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load {where}: {describe(error)}") from error
    if not hasattr(module, attribute):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{where} has no '{attribute}'. {suggestion(attribute, classes or [''])}")
    _sources[where] = source
    return getattr(module, attribute), f"{where}:{attribute}"


def source_of(reference: str) -> Source | None:
    """The code behind a component's reference; None for a built-in."""
    return _sources.get(reference.rpartition(":")[0])


def install(sources: Iterable[Source]) -> None:
    """Import plugins in a worker, from the driver's copy where the files here differ."""
    for source in sources:
        root = source.root
        _sources[source.module or str(root / source.entry)] = source
        if any(
            not (root / name).is_file() or (root / name).read_bytes() != content
            for name, content in source.files.items()
        ):
            root = Path(tempfile.mkdtemp(prefix="flray-plugin-"))
            atexit.register(shutil.rmtree, root, ignore_errors=True)
            source.write(root)
        _import(source, root)


def describe(error: BaseException) -> str:
    """The error in one line, with the innermost line of the user's code that led to it."""
    first_line = str(error).strip().partition("\n")[0]
    text = f"{type(error).__name__}: {first_line}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in _user_files:
            return f"{text} (in {Path(frame.filename).name}, line {frame.lineno})"
    return text


def _import(source: Source, root: Path) -> ModuleType:
    """A notebook may edit a plugin, or what it reads, between runs, and must run what it sees."""
    # A file gets a name of its own, so that `random.py` or a second `plugin.py` shadows nothing.
    name, owner = source.module or f"flray_plugin_{source.digest[:16]}", source.digest
    is_loaded = _imported.get(name) == (root, owner) and name in sys.modules
    if is_loaded and not reads.is_outdated(owner):
        return sys.modules[name]
    own = {_module_name(file): root / file for file in source.files if file != source.entry}
    own |= {name: root / source.entry} if source.module else {}
    # What it imported as it ran must be imported again, to be seen again.
    opened = reads.forget_code(root / source.entry)
    _unload({name: file for name, file in _loaded().items() if file in opened})
    if reads.is_outdated(owner) or any(map(_is_stale, own.items())):
        _unload(own)
    _user_files.update(str(root / file) for file in source.files)
    _put_on_path(root)
    known = set(sys.modules)
    module, helpers = _execute(source, root, name)
    stale = (_is_stale(item) for item in helpers.items() if item[0] in known)
    if reads.is_outdated(owner) or any(stale):
        _unload(own | helpers)
        module, helpers = _execute(source, root, name)
    _versions.update({path: files.signature(path) for path in helpers.values()})
    _imported[name] = root, owner
    return module


def _execute(source: Source, root: Path, name: str) -> tuple[ModuleType, dict[str, Path]]:
    """The module, and the user's modules that it imports."""
    reads.forget(source.digest)
    reads.watch(source.digest, root, [root / file for file in source.files])
    importlib.invalidate_caches()
    # Python would take a cached file for an edit of the same length within the same second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if source.module:
            module = importlib.import_module(name)
        else:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(root / source.entry)
            exec(compile(source.files[source.entry], module.__file__, "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = before
    helpers = _users_modules(source, root)
    reads.note_modules(source.digest, helpers.values())
    return module, helpers


def _put_on_path(root: Path) -> None:
    if str(root) in _roots and str(root) in sys.path:
        sys.path.remove(str(root))
    if str(root) not in sys.path:
        # Ahead of other plugins' folders, but behind the standard library and installed packages.
        place = next((i for i, path in enumerate(sys.path) if path in _roots), len(sys.path))
        sys.path.insert(place, str(root))
        _roots.add(str(root))


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _users_modules(source: Source, root: Path) -> dict[str, Path]:
    """The loaded ones that it imports, wherever they lie, and whoever imported them first."""
    loaded = _loaded()
    opened = set(reads.of(source.digest).values())
    found = {name: file for name, file in loaded.items() if file in opened}
    pending = [*found.items(), *((_module_name(file), root / file) for file in source.files)]
    while pending:
        importer, file = pending.pop()
        package = importer.split(".")[: None if file.name == "__init__.py" else -1]
        with suppress(OSError, SyntaxError, ValueError):
            wanted = {*imported_names(ast.parse(file.read_bytes()), tuple(package)), source.module}
            new = {n: f for n, f in loaded.items() if n not in found and _is_among(n, wanted)}
            found |= new
            pending += new.items()
    return found


def _is_among(module: str, imported: set[str]) -> bool:
    """Itself, as a package above one, or by `from package import *`."""
    starred = f"{module.rpartition('.')[0]}.*"
    return starred in imported or any(f"{name}.".startswith(f"{module}.") for name in imported)


def _loaded() -> dict[str, Path]:
    return {name: file for name in list(sys.modules) if (file := _users_file(name))}


def _users_file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    is_own = module == "__main__" or module.startswith("flray_plugin_")
    return reads.resolved(file) if file and not is_own and files.is_users(file) else None


def _is_stale(module: tuple[str, Path]) -> bool:
    """Whether Python holds another version of it than the file."""
    name, path = module
    if not (loaded := _users_file(name)):
        return False
    if loaded != path:
        return loaded in _versions  # another plugin's helper of the same name
    if path in _versions:
        return _versions[path] != files.signature(path)
    return path.exists() and path.stat().st_mtime > psutil.Process().create_time() - 1


def _unload(modules: dict[str, Path]) -> None:
    """With all that lies under them: a new package would lack the modules that stayed."""
    starts = tuple(f"{name}." for name in modules)
    for name, file in _loaded().items():
        if f"{name}.".startswith(starts):
            del sys.modules[name]
            reads.forget_code(file)
            # Python takes its cached copy for an edit of the same length within the same second.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(file)).unlink()
