"""Loads a user's classes, and carries their source to processes on other machines."""

import atexit
import importlib
import importlib.util
import shutil
import sys
import tempfile
import time
import traceback
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from flray.errors import InputError, suggestion
from flray.plugins import files, opened
from flray.plugins.source import Source, read_file, read_module


@dataclass
class _Loaded:
    """What this process has imported."""

    run: str = uuid.uuid4().hex
    sources: dict[str, Source] = field(default_factory=dict)
    """The plugins' code, by the file or module in their reference."""
    plugins: dict[str, tuple[Path, str, str]] = field(default_factory=dict)
    """By module name: the folder, the digest and the run that each was imported from and for."""
    helpers: dict[str, tuple[Path, files.Signature, str]] = field(default_factory=dict)
    """The user's modules that plugins have imported: each one's file as it was, and the run."""
    opened: dict[str, set[str]] = field(default_factory=dict)
    """By a source's digest: the files that importing it has opened."""
    roots: set[str] = field(default_factory=set)
    user_files: set[str] = field(default_factory=set)
    swept: float = psutil.Process().create_time() - 1
    """When the user's other modules were last known to match their files."""


_loaded = _Loaded()


def begin_run() -> None:
    """Starts a new run, in which whatever plugins have read so far is read again."""
    _loaded.run = uuid.uuid4().hex


def this_run() -> str:
    return _loaded.run


def load(name: str, folder: Path) -> tuple[Any, str]:
    """The object behind `my_file.py:Name` or `package.module:Name`, and its full reference."""
    where, _, attribute = (part.strip() for part in name.rpartition(":"))
    if where.endswith(".py"):
        where = str((folder / Path(where).expanduser()).resolve())
    try:
        source = read_file(Path(where)) if where.endswith(".py") else read_module(where, folder)
        source = replace(source, run=this_run()) if source.outside_access else source
        module = _import(source, source.root)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load {where}: {describe(error)}") from error
    if not hasattr(module, attribute):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{where} has no '{attribute}'. {suggestion(attribute, classes or [''])}")
    _loaded.sources[where] = source
    return getattr(module, attribute), f"{where}:{attribute}"


def source_of(reference: str) -> Source | None:
    """The code behind a component's reference; None for a built-in."""
    return _loaded.sources.get(reference.rpartition(":")[0])


def opened_by(source: Source) -> set[str]:
    """The user's files that it has opened or imported as it was imported."""
    return _loaded.opened.get(source.digest, set())


def install(sources: Iterable[Source]) -> None:
    """Import plugins in a worker, from the driver's copy where the files here differ."""
    for source in sources:
        root = source.root
        _loaded.sources[source.module or str(root / source.entry)] = source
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
        if frame.filename in _loaded.user_files:
            return f"{text} (in {Path(frame.filename).name}, line {frame.lineno})"
    return text


def _import(source: Source, root: Path) -> ModuleType:
    """Imports a plugin, and again if it or what it reads may have been edited since."""
    # A file gets a name of its own, so that `random.py` or a second `plugin.py` shadows nothing.
    name = source.module or f"flray_plugin_{source.digest[:16]}"
    if _loaded.plugins.get(name) == (root, source.digest, source.run) and name in sys.modules:
        return sys.modules[name]
    own = {_module_name(f): root / f for f in source.files if source.module or f != source.entry}
    before = _users_modules()
    if any(_is_stale(module, own[module], source.run) for module in own.keys() & before.keys()):
        _unload(own)
    if source.run:  # it may import modules from anywhere
        _unload([module for module, file in before.items() if _may_be_stale(module, file, source)])
        _loaded.swept = time.time() - 1
    _loaded.user_files.update(str(root / file) for file in source.files)
    _put_on_path(root)
    known = set(sys.modules)
    with opened.recording() as read:
        module = _execute(source, root, name)
    new = {module: file for module, file in _users_modules().items() if module not in known}
    for helper, file in new.items():
        _loaded.helpers[helper] = file, files.signature(file), source.run
    read = {each for each in read if "__pycache__" not in each} | set(map(str, new.values()))
    _loaded.opened[source.digest] = {e for e in read if files.is_users(str(files.resolved(e)))}
    _loaded.plugins[name] = root, source.digest, source.run
    return module


def _execute(source: Source, root: Path, name: str) -> ModuleType:
    importlib.invalidate_caches()
    # Python would take a cached file for an edit of the same length within the same second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if source.module:
            return importlib.import_module(name)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(root / source.entry)
        exec(compile(source.files[source.entry], module.__file__, "exec"), vars(module))
        return module
    finally:
        sys.dont_write_bytecode = before


def _put_on_path(root: Path) -> None:
    if str(root) in _loaded.roots and str(root) in sys.path:
        sys.path.remove(str(root))
    if str(root) not in sys.path:
        # Ahead of other plugins' folders, but behind the standard library and installed packages.
        place = next((i for i, path in enumerate(sys.path) if path in _loaded.roots), len(sys.path))
        sys.path.insert(place, str(root))
        _loaded.roots.add(str(root))


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _users_modules() -> dict[str, Path]:
    found = {}
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_own = name in ("__main__", "__mp_main__") or name.startswith("flray_plugin_")
        if file.endswith(".py") and not is_own and files.is_users(file):
            found[name] = files.resolved(file)
    return found


def _is_stale(module: str, file: Path, run: str) -> bool:
    """Whether what Python holds of one of a plugin's own modules may differ from a new import."""
    if module not in _loaded.helpers:  # the user has imported it
        is_this_file = files.resolved(str(sys.modules[module].__file__)) == file
        return is_this_file and (bool(run) or _was_edited(file, psutil.Process().create_time() - 1))
    then = _loaded.helpers[module]
    return then[:2] != (file, files.signature(file)) or run not in ("", then[2])


def _may_be_stale(module: str, file: Path, source: Source) -> bool:
    if module in _loaded.helpers:
        return _loaded.helpers[module][2] not in ("", source.run) or _is_stale(module, file, "")
    return _was_edited(file, _loaded.swept)


def _was_edited(file: Path, since: float) -> bool:
    return file.exists() and file.stat().st_mtime > since


def _unload(modules: Iterable[str]) -> None:
    """Forgets these modules and their submodules, which a new package would not find."""
    starts = tuple(f"{name}." for name in modules)
    for name, file in _users_modules().items() if starts else ():
        if f"{name}.".startswith(starts):
            del sys.modules[name]
            _loaded.helpers.pop(name, None)
            # Python takes its cached copy for an edit of the same length within the same second.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(file)).unlink()
