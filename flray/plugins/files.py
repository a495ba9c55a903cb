"""Tells the user's files from the libraries', and whether a file has changed."""

import hashlib
import os
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

ABSENT, TOO_LARGE = "absent", "too large to compare"
MOST_FILES, MOST_BYTES = 20_000, 2**33  # in a folder
SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share/zoneinfo")

Signature = tuple[int, ...] | None
"""Changes whenever the content may have. None for a path that does not exist."""


@cache
def _library_folders() -> tuple[str, ...]:
    installed = [Path(os.__file__).parent, *site.getsitepackages(), site.getusersitepackages()]
    folders: list[Any] = [*SYSTEM, *installed, Path(__file__).parents[1], Path(sys.prefix, "share")]
    return tuple({f"{form}{os.sep}" for each in folders for form in (each, Path(each).resolve())})


def is_users(path: str) -> bool:
    """Whether the file is the user's, and not Python's, a library's, flray's or the system's."""
    return not f"{path}{os.sep}".startswith((*_library_folders(), "<frozen", "<string>"))


def signature(path: Path) -> Signature:
    with suppress(OSError, ValueError):
        found = path.stat()
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
    return None


def resolved(path: str | Path) -> Path:
    """The absolute path that the plugin's own `open` would use, with `~` expanded."""
    return Path(os.path.normpath(Path(os.path.expanduser(path)).absolute()))  # noqa: PTH111


def digest(path: Path) -> str:
    """Hashes a file's content, or the names and contents of all files under a folder."""
    if not (found := signature(path)):
        return ABSENT
    if not path.is_dir():
        return _of_file(path, found)
    inside = {file: signature(file) for file in islice(files_in(path), MOST_FILES + 1)}
    if len(inside) > MOST_FILES or sum(each[0] for each in inside.values() if each) > MOST_BYTES:
        return TOO_LARGE
    parts = [(str(file.relative_to(path)), _of_file(file, each)) for file, each in inside.items()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def files_in(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Lists all files. It follows links, or a linked folder would silently be left out."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.name != "__pycache__" and path.resolve() not in above:
        for child in sorted(path.iterdir()):
            yield from files_in(child, (*above, path.resolve()))


@lru_cache(maxsize=2 * MOST_FILES)
def _of_file(path: Path, _: Signature) -> str:
    if not path.is_file():  # reading a pipe would use it up
        return "special"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
