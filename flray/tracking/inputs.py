"""A run's `inputs.json`: what its cell read, so that a later change can be named."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from flray import plugins
from flray.config.schema import Config
from flray.grid.cells import Cell
from flray.grid.identity import contents
from flray.plugins.inputs import digest_in_run, input_paths, why_unknown
from flray.plugins.read_files import files_of
from flray.tracking import schema
from flray.tracking.store import Store


def inputs_text(cell: Cell, job_folder: Path) -> str:
    """Relative paths and modules were looked for in the two folders."""
    inputs = {
        "contents": contents(cell.config, cell.dataset),
        "files": further_files(cell.config),
        "job_folder": str(job_folder),
        "current_folder": str(Path.cwd()),
    }
    return json.dumps(inputs, indent=1)


def stored_inputs(store: Store, run_id: str) -> dict[str, Any]:
    """It has whichever of those keys the run has stored."""
    if schema.INPUTS not in store.artifacts(run_id):
        return {}
    return json.loads(store.read(run_id, schema.INPUTS))


def further_files(config: Config) -> dict[str, str]:
    """The sums that `contents` lacks, by path: of the files that a built-in method names, and of
    those that a plugin without `depends_on` seems to read."""
    own = config.plugins()
    undeclared = list(filter(why_unknown, own))
    paths = {file.path for file in files_of(undeclared)}
    paths |= {path for plugin in undeclared for path in input_paths(plugin).values()}
    sources = filter(None, (plugins.source_of(each.reference) for each in undeclared))
    paths -= {source.root / name for source in sources for name in source.files}
    counted = {id(each) for each in (config.data, config.model, config.init, *own)}
    methods = (each for each in config.components() if id(each) not in counted)
    paths |= {value for each in methods for _, value in each if isinstance(value, Path)}
    sums = {}
    for path in sorted(paths):
        with suppress(OSError):  # what cannot be read was no input
            sums[os.fspath(path)] = digest_in_run(path, plugins.this_run())
    return sums
