"""Lays out a job's plugins and data so that it runs elsewhere, for `submit` and `export`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from flray import plugins, registry
from flray.component import Component
from flray.config.job import Job
from flray.config.reader import dotted
from flray.data.published import Published
from flray.plugins.files import files_in
from flray.plugins.parameters import named_paths
from flray.plugins.read_files import PluginFile, files_of
from flray.validation import canonical

CONFIGS = "job"
KIND_UNDER = {kind: kind for kind in registry.KINDS} | registry.LISTS


def paths_of(job: Job) -> Iterator[tuple[Component, str, Path]]:
    """Every parameter that is a path, or a plugin's text that is an existing one from the root."""
    for component in job.components():
        for place, value in named_paths(component).items():
            is_text = (
                isinstance(value, str) and value.startswith("/") and ":" in component.reference
            )
            if isinstance(value, Path) or (is_text and os.path.exists(value)):  # noqa: PTH110
                keys = (part for part in reversed(place.split(".")) if not part.isdecimal())
                yield component, next(keys), registry.absolute(value, job.folder)


class JobFiles:
    """A working folder, laid out so that every cell keeps its identity. Configs lie in CONFIGS."""

    named_folders: ClassVar[int] = 1
    """How many folders above a file keep their names. A grid may label a file by its path."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.files: dict[str, bytes | Path] = {}
        self._references = {component.reference for component in job.components()}
        self._paths = {(canonical(key), path) for _, key, path in paths_of(job)}
        self._of_plugins = {path for c, _, path in paths_of(job) if ":" in c.reference}
        named = (value for each in job.components() for value in named_paths(each).values())
        self._texts = {value for value in named if isinstance(value, str)}
        self._uploaded: dict[Path, str] = {}
        self._given: set[Path] = set()
        self.left_behind: set[Path] = set()
        """What the plugins name by a path that cannot move with them."""
        self._add_plugins(files_of(job.components()))

    def config(self, values: dict[str, Any], **as_they_are: Any) -> bytes:
        """A config file that names the plugins and paths in their new places."""
        moved = {key: self._moved(value, key) for key, value in values.items()}
        return yaml.dump(moved | as_they_are, Dumper=_TextDumper, sort_keys=False, encoding="utf-8")

    def upload(self, path: Path, part: Path) -> None:
        """Gives a place to a path that the config names, and adds this part of it."""
        place = f"data-{len(self._uploaded)}/{_tail(path, 1 + self.named_folders)}"
        self._add(path, part, self._uploaded.setdefault(path, place))

    def _count(self, file: Path, part: Path) -> None:
        """Called for each file of the user's that is added. A subclass may refuse it."""

    def _add_plugins(self, read: set[PluginFile]) -> None:
        """Each file goes where the plugin will look: beside itself, or in the job's folder."""
        self._folders: dict[str, str] = {}
        for source in self._job.plugin_sources():
            own = (os.path.relpath(f.path, source.root) for f in read if f.source is source)
            parents = max((name.count("../") for name in own), default=0)
            if not source.module:
                tail = _tail(source.root, self.named_folders + parents)
                folder = f"{Path(f'plugin-{source.digest[:16]}', tail)}/"
            else:  # The top comes first on the job's path, ahead of the cluster's own version.
                folder = f"{CONFIGS}/" if source.root == self._job.folder else ""
            self._folders[source.digest] = folder
            self.files |= {folder + name: content for name, content in source.files.items()}
        for path, owner in sorted(read, key=lambda file: file.path):
            start, folder = (owner.root, self._folders[owner.digest]) if owner else (Path.cwd(), "")
            place = os.path.normpath(folder + os.path.relpath(path, start))
            if place.startswith(".."):
                self.left_behind.add(path)
            else:
                self._add(path, path, place)

    def _add(self, path: Path, part: Path, place: str) -> None:
        """`path` goes to `place`, but of a folder only the `part`."""
        for file in files_in(part):
            name = os.path.normpath(Path(place, os.path.relpath(file, path)))
            if name not in self.files:
                self._count(file, part)
                self.files[name] = file

    def _moved(self, value: Any, key: str) -> Any:
        """`value` with its plugins and paths as the job will find them."""
        if isinstance(value, dict):
            return {name: self._moved(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list):
            return [self._moved(item, key) for item in value]
        if not isinstance(value, str) or "\0" in value:
            return value
        last = dotted(key).removesuffix(".name").rpartition(".")[2]
        if last in KIND_UNDER and (plugin := self._moved_plugin(value.strip(), KIND_UNDER[last])):
            return plugin
        return self._moved_path(value, last)

    def _moved_plugin(self, name: str, kind: str) -> str | None:
        if ":" not in name:  # the cluster may lack the entry point that gives it this name
            if canonical(name) in registry.built_ins(kind):
                return None
            name = registry.installed(kind).get(canonical(name), "")
        where, _, attribute = (part.strip() for part in name.rpartition(":"))
        if where.endswith(".py"):
            where = str(registry.absolute(where, self._job.folder))
        reference = f"{where}:{attribute}"
        source = plugins.source_of(reference) if reference in self._references else None
        if source and not source.module:
            return f"../{self._folders[source.digest]}{source.entry}:{attribute}"
        return reference if source else None

    def _moved_path(self, text: str, key: str) -> str:
        if not any(key == known for known, _ in self._paths):
            return text
        path = registry.absolute(text, self._job.folder)
        if (key, path) not in self._paths:
            return text
        self._given.add(path)
        is_absolute, is_own = (
            text.startswith(("/", "~")),
            path in self._of_plugins and path.exists(),
        )
        if is_own and not is_absolute:
            self.upload(path, path)
        if path in self._uploaded:
            # A parameter that is a Path starts at the config, and plain text in the job's folder.
            return f"{'' if text in self._texts else '../'}{self._uploaded[path]}"
        self.left_behind |= {path} if is_own else set()
        # As typed where possible: `~` and links are for the cluster to resolve.
        return text if is_absolute else str(path)


def _tail(path: Path, parts: int) -> str:
    return "/".join(("root", *path.parts[1:])[-parts:]) if parts else ""


def part_read(component: Component, path: Path) -> Path:
    """A published set's root may hold many other sets."""
    if isinstance(component, Published) and path == component.root and component.folder.is_dir():
        return component.folder
    return path


class _TextDumper(yaml.SafeDumper):
    """Quotes all text, so that none is read back as a number or a switch."""


_TextDumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)
