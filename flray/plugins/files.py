"""Tells the user's files from the libraries', and whether a file has changed."""

import hashlib
import os
import site
import sys
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

ABSENT = "absent"
SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share/zoneinfo")

Signature = tuple[int, ...] | None
"""Changes whenever the content may have. None for a path that does not exist."""


@cache
def _library_folders() -> tuple[str, ...]:
    installed = [Path(os.__file__).parent, *site.getsitepackages(), site.getusersitepackages()]
    folders: list[Any] = [*SYSTEM, *installed, Path(__file__).parents[1], Path(sys.prefix, "share")]
    return tuple({f"{form}{os.sep}" for each in folders for form in (each, Path(each).resolve())})


def is_users(path: str) -> bool:
    """Not Python's, an installed library's, flray's or the system's."""
    return not f"{path}{os.sep}".startswith((*_library_folders(), "<frozen", "<string>"))


def signature(path: Path) -> Signature:
    with suppress(OSError, ValueError):
        found = path.stat()
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
    return None


def digest(path: Path) -> str:
    """Of a file's content, or of the names in a folder."""
    found = signature(path)
    return _digest(path, found) if found else ABSENT


@lru_cache(maxsize=10_000)
def _digest(path: Path, _: Signature) -> str:
    try:
        if path.is_dir():
            return hashlib.sha256(repr([p.name for p in children(path)]).encode()).hexdigest()
        if not path.is_file():  # reading a pipe would use it up
            return "special"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def children(folder: Path) -> list[Path]:
    """Without what editors, Git and Python leave there."""
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name != "__pycache__")
