"""Finds the files that a job's plugins read, so that they can travel with it."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flray import plugins
from flray.component import Component
from flray.config.job import Job
from flray.grid.inputs import near_root
from flray.plugins import reads
from flray.plugins.parameters import named_paths


class PluginFile(NamedTuple):
    path: Path
    source: plugins.Source | None
    """The plugin from whose folder it is found; None if from the current folder."""


def files_of(job: Job) -> set[PluginFile]:
    """What they have opened while the job was checked, and what their code or their parameters
    name by a relative path. A path from the root is the cluster's to provide."""
    own = {repr(each.spec()): each for each in job.components() if ":" in each.reference}
    found = (file for component in own.values() for file in _files(component))
    return {file for file in found if file.path.exists()}


def _files(component: Component) -> Iterator[PluginFile]:
    source = plugins.source_of(component.reference)
    assert source
    texts = {value for value in named_paths(component).values() if isinstance(value, str)}
    in_code = source.relevant(component.title).strings
    file_names = source.file_names(component)
    for text in filter(_is_relative, texts | in_code | file_names):
        is_file_name = text in file_names
        for root, owner in ((source.root, source), (Path.cwd(), None)):
            names = glob.glob(text, root_dir=root) if is_file_name and "*" in text else [text]  # noqa: PTH207
            paths = (reads.resolved(root / name) for name in names)
            # A word in the code that happens to be a folder's name is no reason to send that.
            yield from (PluginFile(p, owner) for p in paths if text in texts or os.path.isfile(p))  # noqa: PTH113
    for read, path in reads.of(source.digest).items():
        if not Path(read.path).is_absolute():
            yield from [PluginFile(path, None)] * path.is_file()
        elif not read.via and near_root(path, source.root, in_code):
            yield from [PluginFile(path, source)] * path.is_file()


def _is_relative(text: str) -> bool:
    is_plain = len(text) < 250 and text.isprintable() and any(c.isalnum() for c in text)
    return is_plain and not text.startswith(("/", "~"))
