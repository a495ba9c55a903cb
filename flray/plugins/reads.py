"""Records the user's files that plugins open in this process, through an audit hook.

A read is kept for the plugin and not for the call, since a plugin may cache what it has read and
use it in later cells.
"""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from flray.component import Component
from flray.plugins import files
from flray.plugins.parameters import named_paths

WRITTEN, UNSTEADY = "written", "changed while it was read"
EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlopen", "os.rename"}


class Read(NamedTuple):
    owner: str
    """The plugin: its source's digest, or the name of a class that was given as an object."""
    path: str
    """Relative if it was opened so."""
    via: str
    """The value of the plugin's parameter that names it or a folder above it, if any."""
    root: str
    """The plugin's folder in the process that read it."""


class _Entry(NamedTuple):
    path: Path
    signature: files.Signature
    is_written: bool
    is_data: bool


_entries: dict[str, dict[Read, _Entry]] = defaultdict(dict)  # by owner
_owners: dict[str, set[str]] = defaultdict(set)  # by the name of a file of code
_code: dict[str, set[Path]] = defaultdict(set)  # by owner
_roots: dict[str, str] = {}
# By the file of code that read, for a plugin that comes later and finds that module loaded.
_by_code: dict[str, dict[Read, _Entry]] = defaultdict(dict)
_in_hook = threading.local()


@cache
def start() -> None:
    """A hook cannot be removed, so only a process that meets a plugin gets one."""
    sys.addaudithook(_hook)
    # The usual format for weights is opened in Rust, which raises no event.
    opener = import_module("safetensors").safe_open

    def safe_open(filename: Any, *arguments: Any, **options: Any) -> Any:
        _hook("open", (filename, "r", os.O_RDONLY))
        return opener(filename, *arguments, **options)

    for module in ("safetensors", "safetensors.torch", "safetensors.numpy"):
        vars(import_module(module))["safe_open"] = safe_open


def watch(owner: str, root: Path, code: Iterable[Path]) -> None:
    """From now on, what these files' code opens is this plugin's."""
    start()
    _roots[owner], _code[owner] = str(root), set(code)
    for file in _code[owner]:
        _owners[str(file)].add(owner)


def note_modules(owner: str, paths: Iterable[Path]) -> None:
    """Python opens and runs a module only for the first who imports it."""
    for path in paths:
        own = {Read(owner, str(path), "", ""): _Entry(path, files.signature(path), False, False)}
        for read, entry in (_by_code[str(path)] | own).items():
            if entry.path not in _code[owner]:
                _entries[owner].setdefault(read._replace(owner=owner, root=_roots[owner]), entry)
        _owners[str(path)].add(owner)


def forget(owner: str) -> None:
    _entries.pop(owner, None)


def forget_code(file: Path) -> set[Path]:
    """For code that is unloaded. Returns what it has read."""
    return {entry.path for entry in _by_code.pop(str(file), {}).values()}


def of(owner: str) -> dict[Read, Path]:
    return {read: e.path for read, e in list(_entries[owner].items()) if not e.is_written}


def is_outdated(owner: str) -> bool:
    """Whether something that it has read, and may have kept, has changed since."""
    entries = (entry for entry in list(_entries[owner].values()) if not entry.is_written)
    return any(files.signature(entry.path) != entry.signature for entry in entries)


class Journal:
    """Hands out each of some plugins' reads once, with the digest that the file had.

    A data set's files are left to the data's fingerprint.
    """

    def __init__(self, owners: Iterable[str]) -> None:
        self._owners, self._told = list(owners), dict[Read, _Entry]()
        if self._owners:
            start()

    def news(self) -> dict[Read, str]:
        entries = (item for owner in self._owners for item in list(_entries[owner].items()))
        new = {read: e for read, e in entries if not e.is_data and self._told.get(read) != e}
        self._told |= new
        return {read: _digest(entry) for read, entry in new.items()}


def _digest(entry: _Entry) -> str:
    if entry.is_written:
        return WRITTEN
    return files.digest(entry.path) if files.signature(entry.path) == entry.signature else UNSTEADY


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in EVENTS or getattr(_in_hook, "active", False):
        return
    _in_hook.active = True
    try:
        # An error here would make the user's own call fail.
        with suppress(OSError, ValueError, TypeError, RuntimeError, AttributeError):
            is_written = event == "os.rename" or (event == "open" and _overwrites(arguments[2]))
            target = arguments[event == "os.rename"]
            if not isinstance(target, int):
                _note(os.fsdecode(target or "."), is_written, event, sys._getframe(1))
    finally:
        _in_hook.active = False


def _overwrites(flags: int) -> bool:
    return bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL))


def _note(given: str, is_written: bool, event: str, frame: FrameType) -> None:
    is_module = event == "open" and frame.f_code.co_filename.startswith("<frozen importlib")
    if is_module and given.endswith(".pyc"):
        given = source_from_cache(given)
    path = Path(os.path.normpath(Path(given).absolute()))
    if not files.is_users(str(path)) or (event == "ctypes.dlopen" and os.sep not in given):
        return
    owners, components, code = _on_the_stack(frame, is_module)
    named = (str(value) for each in components for value in named_paths(each).values())
    if not owners:
        return
    via = max((n for n in named if path.is_relative_to(resolved(n))), key=len, default="")
    is_data = any(hasattr(each, "holdout_count") for each in components)
    entry = _Entry(path, files.signature(path), is_written, is_data)
    shown = str(path) if Path(given).is_absolute() else os.path.normpath(given)
    for owner in (each for each in owners if path not in _code[each]):  # that is in a cell's id
        _keep(_entries[owner], Read(owner, shown, via, _roots.get(owner, "")), entry)
    for file in code:
        _keep(_by_code[file], Read("", shown, via, ""), entry)
    if is_module:
        _owners[str(path)] |= owners


def _keep(entries: dict[Read, _Entry], read: Read, entry: _Entry) -> None:
    """What a plugin wrote first is its output. What it read first stays an input, unless it looked
    in vain and then wrote it: a cache."""
    before = entries.get(read)
    if before is None or (entry.is_written and before.signature is None):
        entries[read] = entry
    elif before.is_data and not entry.is_data:
        entries[read] = before._replace(is_data=False)


def _on_the_stack(
    innermost: FrameType, is_module: bool
) -> tuple[set[str], list[Component], set[str]]:
    """The running plugins and their files, unless a library is merely being imported."""
    owners: set[str] = set()
    components: list[Component] = []
    code: set[str] = set()
    frame: FrameType | None = innermost
    reached_user = is_module
    while frame:
        name = frame.f_code.co_filename
        if name in _owners or files.is_users(name):
            reached_user = True
            owners |= _owners.get(name, set())
            code |= {name} & _owners.keys()
            own = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
            if isinstance(own, Component):
                components.append(own)
                owners |= set() if name in _owners else {live_owner(own)}
        elif not reached_user and ("<frozen importlib" in name or "metadata" in name):
            return set(), [], set()
        frame = frame.f_back
    return owners, components, code


def live_owner(component: Component) -> str:
    return type(component).__qualname__


def resolved(path: str | Path) -> Path:
    """As the plugin's own `open` would take it, but for `~`."""
    return Path(os.path.normpath(Path(os.path.expanduser(path)).absolute()))  # noqa: PTH111
