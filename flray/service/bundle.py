"""Packs the files that a submitted job needs: flray, the config, its plugins and perhaps data."""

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
from flray.validation import canonical

MIB = 2**20
MAX_DATA = 80 * MIB  # Ray takes 100 MiB in all
CONFIG = "job/submitted.yaml"
KIND_UNDER = {kind: kind for kind in registry.KINDS} | registry.LISTS


def components_of(job: Job) -> Iterator[Component]:
    return (component for each in job.variants for component in each.config.components())


def paths_of(job: Job) -> Iterator[tuple[Component, str, Path]]:
    """Every parameter that names a file or a folder."""
    for component in components_of(job):
        yield from ((component, key, value) for key, value in component if isinstance(value, Path))


class Bundle:
    """The files of a job's working folder, laid out so that every cell keeps its identity."""

    def __init__(self, job: Job, upload_data: bool) -> None:
        self._job = job
        self.files: dict[str, bytes | Path] = dict(_flray_files())
        self._references = {component.reference for component in components_of(job)}
        self._paths = {(canonical(key), path) for _, key, path in paths_of(job)}
        self._uploaded: dict[Path, str] = {}
        for source in job.plugin_sources():
            folder = self._folder_for(source)
            self.files |= {folder + name: content for name, content in source.files.items()}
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

    def _folder_for(self, source: plugins.Source) -> str:
        if not source.module:
            return f"plugin-{source.digest[:16]}/{_tail(source.root, 1)}/"
        # The top comes first on the job's path, ahead of any version that the cluster has.
        return "job/" if source.root == self._job.folder else ""

    def _add_data(self) -> None:
        wanted = {
            (path, _part_read(component, path)): key for component, key, path in paths_of(self._job)
        }
        if not wanted:
            raise InputError("the config names no file or folder to upload.", "--upload-data")
        size = 0
        for (path, part), key in wanted.items():
            if not part.exists():
                raise InputError(f"{part}, its `{key}`, is not on this machine.", "--upload-data")
            place = self._uploaded.setdefault(path, f"data-{len(self._uploaded)}/{_tail(path, 2)}")
            for file in _files_in(part):
                name = Path(place, file.relative_to(path)).as_posix()
                size += 0 if name in self.files else file.stat().st_size
                if size > MAX_DATA:
                    raise InputError(
                        f"{part} takes the data over the limit of {MAX_DATA // MIB} MiB. Copy it "
                        "to the cluster's head (`ray rsync-up`), give its path there, and leave "
                        "this option out.",
                        "--upload-data",
                    )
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
            return f"../{self._folder_for(source)}{source.entry}:{attribute}"
        return reference if source else None

    def _moved_path(self, text: str, key: str) -> str:
        if not any(key == known for known, _ in self._paths):
            return text
        path = registry.absolute(text, self._job.folder)
        if (key, path) not in self._paths:
            return text
        self._given.add(path)
        if path in self._uploaded:
            return f"../{self._uploaded[path]}"
        # As typed where possible: `~` and links are for the cluster to resolve.
        return text if text.startswith(("/", "~")) else str(path)

    def _refuse_default_paths(self) -> None:
        for component, key, path in paths_of(self._job):
            default = type(component).model_fields[key].default
            is_relative = isinstance(default, Path) and not default.expanduser().is_absolute()
            if path not in self._given and (is_relative or path in self._uploaded):
                raise InputError(
                    f"a job would not find {component.title}'s default `{key}`, {path}. Give it "
                    "in the config."
                )


def _flray_files() -> Iterator[tuple[str, Path]]:
    package = Path(flray.__file__).parent
    for file in _files_in(package):
        if "__pycache__" not in (relative := file.relative_to(package)).parts:
            yield f"flray/{relative.as_posix()}", file


def _tail(path: Path, parts: int) -> str:
    """A grid labels two files of one name by their paths, so the user must recognise them."""
    return "/".join(path.parts[1:][-parts:]) or "root"


def _part_read(component: Component, path: Path) -> Path:
    """A published set's root may hold many other sets."""
    if isinstance(component, Published) and path == component.root and component.folder.is_dir():
        return component.folder
    return path


def _files_in(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Through links too, or a linked class folder would silently stay behind."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        for child in sorted(path.iterdir()):
            yield from _files_in(child, (*above, path.resolve()))


class _TextDumper(yaml.SafeDumper):
    """Quotes all text, so that none is read back as a number or a switch."""


_TextDumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)
