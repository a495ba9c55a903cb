"""The user's files that a cell's plugins depend on, to compare before its rounds are reused.

A file's key starts with the place that it is found from, so that a project can be moved or
submitted: `{.}` is the current folder, `{Mine}` a plugin's, `{Mine.table}` a parameter's value.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from flray import plugins
from flray.component import Component
from flray.config.schema import Config
from flray.home import flray_home
from flray.plugins import files
from flray.plugins.parameters import named_paths
from flray.plugins.reads import WRITTEN, Read, resolved

MOST_FILES_IN_A_FOLDER = 2000
MOST_BYTES_IN_A_FOLDER = 2**31
PARENTS_THAT_MOVE_ALONG = 2
HERE = "{.}"
READING = re.compile(
    rb"(?<!def )\b(open|read\w*|\w*load\w*|fromfile|r?glob|\w+dir|walk|connect|import_module)\("
)


class Inputs:
    """`read` is what the plugins were seen to open. `named` is what their parameters and their code
    name, which a compiled library may have opened unseen."""

    def __init__(self, config: Config, stored: dict[str, Any] | None = None) -> None:
        self._plugins = dict(_labelled(config.plugins()))
        self._places: dict[str, str | Path] = {HERE: "."}
        for label, plugin in self._plugins.items():
            if source := plugins.source_of(plugin.reference):
                self._places[f"{{{label}}}"] = source.root
            self._places |= {f"{{{label}.{key}}}": v for key, v in named_paths(plugin).items()}
        self.read: dict[str, str] = dict(stored["read"]) if stored else {}
        self.named: dict[str, str] = dict(stored["named"]) if stored else {}
        self._whole: set[str] = set()

    @classmethod
    def so_far(cls, config: Config, stored: dict[str, Any] | None = None) -> "Inputs":
        """With all that is known before the first round."""
        inputs = cls(config, stored)
        inputs.named = {
            key: files.digest(inputs.path(key)) for key in inputs._names()
        } | inputs.named
        inputs.add(config.journal().news())
        return inputs

    def as_json(self) -> dict[str, Any]:
        return {"read": self.read, "named": self.named}

    def path(self, key: str) -> Path:
        place = max((place for place in self._places if key.startswith(place)), key=len, default="")
        return resolved(f"{self._places[place]}{key.removeprefix(place)}" if place else key)

    def add(self, found: dict[Read, str]) -> None:
        for read, digest in found.items():
            if key := self._key(read):
                was_a_miss = self.read.get(key) == files.ABSENT and digest == WRITTEN
                self.read[key] = digest if was_a_miss else self.read.get(key, digest)
        for folder in set(self._whole_folders()) - self._whole:
            self._whole.add(folder)
            for path in _contents(self.path(folder)):
                key = f"{folder}/{path.relative_to(self.path(folder)).as_posix()}"
                self.named.setdefault(key, files.digest(path))

    def settle(self) -> None:
        """A named path that has appeared or gone during the cell is a signal or an output."""
        for key, digest in self.named.items():
            if (digest == files.ABSENT) == bool(files.signature(self.path(key))):
                self.named[key] = WRITTEN

    def changed(self) -> list[Path]:
        outputs = {self.path(key) for key, digest in self.read.items() if digest == WRITTEN}
        named = [item for item in self.named.items() if self.path(item[0]) not in outputs]
        known = ((self.path(key), digest) for key, digest in [*self.read.items(), *named])
        return sorted({path for path, d in known if d not in (WRITTEN, files.digest(path))})

    def may_read_files(self) -> bool:
        """For a run that was stored without a record of its inputs."""
        sources = filter(None, (plugins.source_of(p.reference) for p in self._plugins.values()))
        found = {*self.read.values(), *self.named.values()} - {files.ABSENT}
        return bool(found) or any(READING.search(c) for s in sources for c in s.files.values())

    def _names(self) -> Iterator[str]:
        for label, plugin in self._plugins.items():
            own = [f"{{{label}.{key}}}" for key in named_paths(plugin)]
            folders = [key for key in own if os.path.isdir(self.path(key))]  # noqa: PTH112
            yield from (key for key in own if key not in folders)
            if source := plugins.source_of(plugin.reference):
                for text in source.file_names(plugin):
                    for start in (f"{{{label}}}", HERE, *folders):
                        if (
                            "*" not in text
                            and self.path(key := self._from(start, text)) not in source.paths
                        ):
                            yield key

    def _from(self, start: str, text: str) -> str:
        """A parameter's value may begin the text, and then the file moves with that."""
        for place, value in self._places.items():
            if isinstance(value, Path) and "." in place and text.startswith(f"{value}/"):
                return place + text.removeprefix(str(value))
        return text if Path(text).is_absolute() else f"{start}/{text}"

    def _whole_folders(self) -> Iterator[str]:
        """Where Python may have opened only some of the files that were used."""
        read = [key for key, digest in self.read.items() if digest != WRITTEN]
        for place, value in self._places.items():
            is_used = isinstance(value, Path) or any(key.startswith(place) for key in read)
            if "." in place and place != HERE and is_used:
                yield place
        parents = {key.rpartition("/")[0] for key in read}
        yield from (key for key in read if key not in parents)

    def _key(self, read: Read) -> str | None:
        """None for what only another class or parameter value of the plugin leads to."""
        path = Path(read.path)
        if read.via:
            places = (place for place, value in self._places.items() if str(value) == read.via)
            place = next((place for place in places if "." in place), None)
            return place and _under(place, resolved(path), resolved(read.via))
        sources = {
            label: (source, source.relevant(plugin.title))
            for label, plugin in self._plugins.items()
            if (source := plugins.source_of(plugin.reference)) and source.digest == read.owner
        }
        codes = [code for _, code in sources.values()]
        if codes and all(_is_named(path, code.other_strings, code.strings) for code in codes):
            return None
        if not path.is_absolute():
            return _under(HERE, resolved(path), Path.cwd())
        if sources and near_root(path, Path(read.root), set().union(*(c.strings for c in codes))):
            return _under(f"{{{next(iter(sources))}}}", path, Path(read.root))
        return read.path


def near_root(path: Path, root: Path, strings: set[str]) -> bool:
    """Whether a plugin in `root` probably finds it from there, and not by a path that it spells."""
    if any(path.is_relative_to(text) for text in strings if text.count("/") > 1):
        return False
    return path.is_relative_to([root, *root.parents[:-1]][: PARENTS_THAT_MOVE_ALONG + 1][-1])


def _labelled(components: list[Component]) -> Iterator[tuple[str, Component]]:
    titles = [component.title for component in components]
    for index, component in enumerate(components):
        yield component.title + "'" * titles[:index].count(component.title), component


def _under(place: str, path: Path, start: Path) -> str:
    return place if path == start else f"{place}/{Path(os.path.relpath(path, start)).as_posix()}"


def _is_named(path: Path, only_by: set[str], and_not_by: set[str]) -> bool:
    """By its whole name in other code, and by nothing in this code that it could be made from."""
    parts = (part for text in and_not_by for part in text.split("*") if len(part) > 1)
    return any(Path(text).name == path.name for text in only_by if "\0" not in text) and not any(
        part in path.name for part in parts
    )


def _contents(folder: Path) -> list[Path]:
    """Nothing for a file, or for a folder so large that only what is opened can be followed."""

    def walk(inside: Path) -> Iterator[Path]:
        for child in files.children(inside):
            yield child
            if child.is_dir() and child != flray_home():
                yield from walk(child)

    with suppress(OSError):
        found = list(islice(walk(folder), MOST_FILES_IN_A_FOLDER + 1))
        plain = [path for path in found if path.is_file()]
        size = sum(path.stat().st_size for path in plain)
        if len(found) <= MOST_FILES_IN_A_FOLDER and size <= MOST_BYTES_IN_A_FOLDER:
            return plain
    return []
