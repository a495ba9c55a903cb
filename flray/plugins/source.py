"""Reads a plugin's code: its file, and the user's modules beside it that it imports."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from flray.errors import InputError
from flray.plugins.purity import outside_access

MAX_FILES = 2000


@dataclass(frozen=True, eq=False)
class Source:
    """A plugin's file and the user's own modules that it imports, by path under `root`."""

    root: Path
    entry: str
    files: dict[str, bytes]
    module: str = ""
    """The dotted name of a `package.module` plugin; empty for a `my_file.py` one."""
    run: str = ""
    """The run that it was imported for. Code that may read files is imported in each run."""

    @cached_property
    def code(self) -> dict[str, str]:
        """A digest of each file, without its comments and layout."""
        return {name: _digest_of_code(content) for name, content in self.files.items()}

    @cached_property
    def outside_access(self) -> str | None:
        """The first name by which it could read a file or the environment."""
        own = frozenset(part.removesuffix(".py") for name in self.files for part in name.split("/"))
        return next(
            filter(None, (_outside_access(content, own) for content in self.files.values())), None
        )

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.entry, sorted(self.files.items()))).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


@lru_cache(MAX_FILES)
def _digest_of_code(content: bytes) -> str:
    return hashlib.sha256(ast.unparse(ast.parse(content)).encode()).hexdigest()


@lru_cache(MAX_FILES)
def _outside_access(content: bytes, own: frozenset[str]) -> str | None:
    return outside_access([compile(content, "<string>", "exec")], own=own)


def read_file(path: Path) -> Source:
    if not path.is_file():
        raise InputError(f"the plugin file {path} does not exist.")
    return Source(path.parent, path.name, _closure(path.parent, [path], package=""))


def read_module(name: str, folder: Path) -> Source:
    top = name.partition(".")[0]
    if not all(part.isidentifier() for part in name.split(".")) or top == "__main__":
        raise InputError("put the class in a file, and name it as my_file.py:Name.")
    root, package = folder, ""
    if not _module_file(folder, name):
        found = importlib.util.find_spec(top)
        places = found and (found.submodule_search_locations or [str(found.origin)])
        root, package = Path(list(places)[0]).parent if places else folder, top
    entry = _module_file(root, name)
    if entry is None:
        raise InputError(f"there is no module '{name}', installed or in {folder}.")
    files = _closure(root, list(_module_files(root, name)), package)
    return Source(root, entry.relative_to(root).as_posix(), files, name)


def _module_file(root: Path, name: str) -> Path | None:
    base = root.joinpath(*name.split("."))
    candidates = (base / "__init__.py", base.parent / f"{base.name}.py")
    return next((path for path in candidates if path.is_file()), None)


def _module_files(root: Path, name: str) -> Iterator[Path]:
    """The files under `root` that importing `name` runs: its packages' and its own."""
    parts = name.split(".")
    names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return filter(None, (_module_file(root, each) for each in names))


def _closure(root: Path, pending: list[Path], package: str) -> dict[str, bytes]:
    """`pending` and all that they import from `root`, within `package` if one is given."""
    files: dict[str, bytes] = {}
    while pending:
        path = pending.pop()
        relative = path.relative_to(root)
        if relative.as_posix() in files:
            continue
        if len(files) == MAX_FILES:
            raise InputError(f"a plugin may import at most {MAX_FILES} of its own files.")
        files[relative.as_posix()] = content = path.read_bytes()
        for name in imported_names(ast.parse(content, path), relative.parts[:-1]):
            top = name.partition(".")[0]
            if top not in ("", "flray", *sys.stdlib_module_names) and package in ("", top):
                pending += _module_files(root, name)
    return files


def imported_names(tree: ast.AST, parents: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = parents[: len(parents) - node.level + 1] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, (*start, node.module, alias.name)))
