"""Packs the files that a submitted job needs: flray, the config, its plugins and perhaps data."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import flray
from flray.config.job import Job
from flray.errors import InputError
from flray.plugins.files import files_in
from flray.service.job_files import CONFIGS, JobFiles, part_read, paths_of

MIB = 2**20
MAX_DATA = 80 * MIB  # Ray takes 100 MiB in all
CONFIG = f"{CONFIGS}/submitted.yaml"


class Bundle(JobFiles):
    """The working folder of a Ray job."""

    def __init__(self, job: Job, upload_data: bool) -> None:
        self._size = 0
        super().__init__(job)
        self.files |= dict(_flray_files())
        if upload_data:
            self._add_data()
        self.files[CONFIG] = self.config(job.values, name=job.name)
        self._refuse_default_paths()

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

    def _add_data(self) -> None:
        wanted = {
            (path, part_read(component, path)): key for component, key, path in paths_of(self._job)
        }
        if not wanted:
            raise InputError("the config names no file or folder to upload.", "--upload-data")
        for (path, part), key in wanted.items():
            if not part.exists():
                raise InputError(f"{part}, its `{key}`, is not on this machine.", "--upload-data")
            self.upload(path, part)

    def _count(self, file: Path, part: Path) -> None:
        self._size += file.stat().st_size
        if self._size > MAX_DATA:
            raise InputError(
                f"{part} takes the upload over the limit of {MAX_DATA // MIB} MiB. Copy it to "
                "the cluster's head (`ray rsync-up`), give its absolute path there, and leave "
                "--upload-data out."
            )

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
