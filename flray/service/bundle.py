"""Packs the files that a submitted job needs: flray, the config, its plugins and perhaps data."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

import flray
from flray import plugins, registry
from flray.component import Component
from flray.config.job import Job
from flray.config.reader import dotted
from flray.data.published import Published
from flray.errors import InputError
from flray.plugins.files import files_in
from flray.plugins.parameters import named_paths
from flray.service.plugin_files import PluginFile, files_of
from flray.validation import canonical

MIB = 2**20
MAX_DATA = 80 * MIB  # Ray takes 100 MiB in all
CONFIG = "job/submitted.yaml"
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


class Bundle:
    """The files of a job's working folder, laid out so that every cell keeps its identity."""

    def __init__(self, job: Job, upload_data: bool) -> None:
        self._job = job
        self.files: dict[str, bytes | Path] = dict(_flray_files())
        self._references = {component.reference for component in job.components()}
        self._paths = {(canonical(key), path) for _, key, path in paths_of(job)}
        self._of_plugins = {path for c, _, path in paths_of(job) if ":" in c.reference}
        named = (value for each in job.components() for value in named_paths(each).values())
        self._texts = {value for value in named if isinstance(value, str)}
        self._uploaded: dict[Path, str] = {}
        self._size = 0
        self.left_behind: set[Path] = set()
        """What the plugins name by a path from the root, and so must find on the cluster."""
        self._add_plugins(files_of(job))
        if upload_data:
            self._add_data()
        self._given: set[Path] = set()
        values = {key: self._moved(value, key) for key, value in job.values.items()}
        self._refuse_default_paths()
        self.files[CONFIG] = yaml.dump(
            values | {"name": job.name}, Dumper=_TextDumper, sort_keys=False, encoding="utf-8"
        )

    def write(self, archive: Path) -> None:
        """As a zip: from a folder, Ray would leave out what is named `venv` or in a .gitignore."""
        with zipfile.ZipFile(archive, "w") as packed:
            for name, content in sorted(self.files.items()):
                try:
                    content = content if isinstance(content, bytes) else content.read_bytes()
                except OSError as error:
                    raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
                # Without dates, the same files give the same zip, which Ray uploads only once.
                packed.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)

    def _add_plugins(self, read: set[PluginFile]) -> None:
        """Each file goes where the plugin will look: beside itself, or in the job's folder."""
        self._folders: dict[str, str] = {}
        for source in self._job.plugin_sources():
            own = (os.path.relpath(f.path, source.root) for f in read if f.source is source)
            parents = max((name.count("../") for name in own), default=0)
            if not source.module:
                folder = f"plugin-{source.digest[:16]}/{_tail(source.root, 1 + parents)}/"
            else:  # The top comes first on the job's path, ahead of the cluster's own version.
                folder = "job/" if source.root == self._job.folder else ""
            self._folders[source.digest] = folder
            self.files |= {folder + name: content for name, content in source.files.items()}
        for path, owner in sorted(read, key=lambda file: file.path):
            start, folder = (owner.root, self._folders[owner.digest]) if owner else (Path.cwd(), "")
            place = os.path.normpath(folder + os.path.relpath(path, start))
            if place.startswith(".."):
                self.left_behind.add(path)
            else:
                self._add(path, path, place)

    def _add_data(self) -> None:
        wanted = {
            (path, _part_read(component, path)): key for component, key, path in paths_of(self._job)
        }
        if not wanted:
            raise InputError("the config names no file or folder to upload.", "--upload-data")
        for (path, part), key in wanted.items():
            if not part.exists():
                raise InputError(f"{part}, its `{key}`, is not on this machine.", "--upload-data")
            self._upload(path, part)

    def _upload(self, path: Path, part: Path) -> None:
        place = self._uploaded.setdefault(path, f"data-{len(self._uploaded)}/{_tail(path, 2)}")
        self._add(path, part, place)

    def _add(self, path: Path, part: Path, place: str) -> None:
        """`path` goes to `place`, but of a folder only the `part`."""
        for file in files_in(part):
            if (name := Path(place, file.relative_to(path)).as_posix()) not in self.files:
                self._size += file.stat().st_size
                self.files[name] = file
            if self._size > MAX_DATA:
                raise InputError(
                    f"{part} takes the upload over the limit of {MAX_DATA // MIB} MiB. Copy it to "
                    "the cluster's head (`ray rsync-up`), give its absolute path there, and leave "
                    "--upload-data out."
                )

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
            self._upload(path, path)
        if path in self._uploaded:
            # A parameter that is a Path starts at the config, and plain text in the job's folder.
            return f"{'' if text in self._texts else '../'}{self._uploaded[path]}"
        self.left_behind |= {path} if is_own else set()
        # As typed where possible: `~` and links are for the cluster to resolve.
        return text if is_absolute else str(path)

    def _refuse_default_paths(self) -> None:
        for component, key, path in paths_of(self._job):
            if not isinstance(dict(component).get(key), Path):
                continue
            default = type(component).model_fields[key].default
            is_relative = isinstance(default, Path) and not default.expanduser().is_absolute()
            if path not in self._given and (is_relative or path in self._uploaded):
                raise InputError(
                    f"a job would not find {component.title}'s default `{key}`, {path}. Give it "
                    "in the config."
                )


def _flray_files() -> Iterator[tuple[str, Path]]:
    package = Path(flray.__file__).parent
    for file in files_in(package):
        yield f"flray/{file.relative_to(package).as_posix()}", file


def _tail(path: Path, parts: int) -> str:
    """A grid labels two files of one name by their paths, so the user must recognise them."""
    return "/".join(path.parts[1:][-parts:]) or "root"


def _part_read(component: Component, path: Path) -> Path:
    """A published set's root may hold many other sets."""
    if isinstance(component, Published) and path == component.root and component.folder.is_dir():
        return component.folder
    return path


class _TextDumper(yaml.SafeDumper):
    """Quotes all text, so that none is read back as a number or a switch."""


_TextDumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)
