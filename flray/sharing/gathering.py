"""Gathers the configs, plugins, data and first weights of a grid that has been built again."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from flray.component import Component
from flray.config import schema
from flray.config.expansion import Variant
from flray.config.init import Init
from flray.data.base import DataSource
from flray.data.image_folder import ImageFolder
from flray.data.parquet import Parquet
from flray.data.pictures import is_picture
from flray.data.published import Published
from flray.errors import InputError
from flray.grid.cells import Cell, Grid
from flray.models.base import Model
from flray.plugins import source_of
from flray.plugins.files import files_in
from flray.plugins.inputs import input_paths
from flray.plugins.read_files import files_of
from flray.service.job_files import CONFIGS, JobFiles, paths_of
from flray.sharing.archive import check_size
from flray.tracking.stored_models import weights_of_run


class StudyFiles(JobFiles):
    """`opened` has the files that loading the data has opened."""

    named_folders = 0

    def __init__(self, grid: Grid, name: str, opened: set[Path], with_data: bool) -> None:
        self._size, self._opened = 0, sorted(opened)
        variants = [
            replace(variant, config=_standing_alone(variant, cell, with_data))
            for variant, cell in zip(grid.job.variants, grid.cells, strict=True)
        ]
        super().__init__(job := replace(grid.job, variants=variants))
        self.data: set[Path] = set()
        """The user's data, which they may keep back."""
        self.weights: set[Path] = set()
        wanted = {(path, type(c)): (c, key) for c, key, path in paths_of(job)}
        for (path, _), (component, key) in wanted.items():
            if not path.exists():
                raise InputError(f"{path}, {component.title}'s `{key}`, is not on this machine.")
            for part in self._parts(component, path):
                self.upload(path, part)
                if isinstance(component, DataSource) or not source_of(component.reference):
                    kind = self.weights if isinstance(component, Model | Init) else self.data
                    kind.update(files_in(part))
        code = {file for file in self.files.values() if str(file).endswith(".py")}
        for file in files_of(each.config.data for each in variants):
            self.data |= {*files_in(file.path)} - code
        self.configs = [f"{CONFIGS}/cell-{number}.yaml" for number in range(1, len(variants) + 1)]
        for place, variant in zip(self.configs, variants, strict=True):
            values = variant.config.model_dump(mode="json", exclude={"resources", "tracking"})
            self.files[place] = self.config({"format": schema.FORMAT} | values, name=name)

    def _parts(self, component: Component, path: Path) -> Iterator[Path]:
        """A folder may hold much that was not read: other data sets, or a `.git`."""
        if source_of(component.reference):  # all of its folder counts in a cell's identity
            yield path
        elif isinstance(component, Published | ImageFolder) and path.is_dir():
            yield from (file for file in self._opened if file.is_relative_to(path))
        else:
            names = ((file, file.relative_to(path).parts) for file in files_in(path))
            yield from (file for file, parts in names if not any(p[0] == "." for p in parts))
        if isinstance(component, Parquet) and path.is_file():  # its cells may name image files
            beside = (file for file in self._opened if file.is_relative_to(path.parent))
            yield from filter(is_picture, beside)

    def _count(self, file: Path, part: Path) -> None:
        self._size += file.stat().st_size
        check_size(len(self.files), self._size)


def check_within(grid: Grid, folder: Path) -> None:
    """For the copy of a study: a path in `depends_on` may still lead to the author's own file."""
    for plugin in (each for each in grid.job.components() if source_of(each.reference)):
        for name, path in input_paths(plugin).items():
            if not path.is_relative_to(folder):
                raise InputError(
                    f"{plugin.title} depends on {name}, which cannot move with it. Name that from "
                    "the plugin's own folder or by a parameter, and run the job again."
                )


def _standing_alone(variant: Variant, cell: Cell, with_data: bool) -> schema.Config:
    """The config without what only this machine has, and with what the hub gave it."""
    config, changes = variant.config, dict[str, Any]()
    if config.init and config.init.run:
        changes["init"] = Init(path=weights_of_run(config.init.run))
    if isinstance(data := config.data, Published):
        root = data.root if with_data else None
        changes["data"] = data.model_copy(update={"root": root, "mirror": None})
    if (base := cell.dataset.pretrained) and base.commit and "hub_revision" in dict(config.model):
        changes["model"] = config.model.model_copy(update={"hub_revision": base.commit})
    return config.model_copy(update=changes)
