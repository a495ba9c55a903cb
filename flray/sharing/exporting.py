"""`flray export`: writes one file with all that another person needs to get the same table."""

import logging
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from flray import plugins
from flray.clients.numerics import as_in_a_worker
from flray.errors import InputError
from flray.grid.cells import Grid, prepare
from flray.grid.identity import contents
from flray.home import flray_home
from flray.plugins import opened
from flray.plugins.files import resolved
from flray.plugins.inputs import variables_of, why_unknown
from flray.report.records import CellRecord, History
from flray.service.job_files import paths_of
from flray.sharing import archive, confidential, reporting, stored
from flray.sharing.confidential import Confidential
from flray.sharing.configs import job_of, unpacked_job, variant_of, with_public_data_in
from flray.sharing.gathering import StudyFiles, check_within
from flray.sharing.labelling import check_labels
from flray.sharing.study import FILES, STUDY, Altered, Study, StudyCell, TunedValue
from flray.tracking.faults import reading
from flray.tracking.inputs import further_files
from flray.tracking.store import Store
from flray.tracking.stored_models import weights_of_run

log = logging.getLogger(__name__)

FOLDERS = ("job_folder", "current_folder")


def export(
    store: Store, history: History, out: Path, *, with_data: bool = True, files: Path | None = None
) -> tuple[Study, list[str]]:
    """Returns what it has written, and the names of the user's files in it.

    `files` is a folder in which the job's files are looked for first.
    """
    out, files = out.expanduser().absolute(), files and files.expanduser().resolve()
    if out.suffix != ".zip" or out.is_dir() or not out.parent.is_dir():
        raise InputError("must be a file that ends in .zip, in a folder that exists.", "--out")
    if files and not files.is_dir():
        raise InputError(f"{files} is no folder.", "--files")
    with reading(store):
        cells = stored.stored_cells(store, history.name, _own_records(history))
    configs = [stored.relocated(cell.values, files) for cell in cells]
    job_folder, current = (files or stored.folder_then(cells, key) for key in FOLDERS)
    entries = _entries(cells)
    try:
        with as_in_a_worker(), tempfile.TemporaryDirectory(prefix="flray-") as scratch:
            with chdir(current), opened.recording() as read:
                grid = _built_again(history, entries, configs, job_folder)
                for cell, now in zip(cells, grid.cells, strict=True):
                    cell.check_unchanged(now)
                gathered = StudyFiles(grid, history.name, {*map(resolved, read)}, with_data)
                hidden = Confidential(_folders_of(grid, cells))
                sums = _sums(grid)
            study = _study(history, grid, entries, gathered.configs, hidden)
            folder = Path(scratch).resolve()
            study, names = _write(folder, study, gathered, hidden, with_data)
            texts = _checked_report(study, folder, grid, sums)
            for name, text in (texts | {STUDY: study.model_dump_json(indent=1).encode()}).items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(text)
                hidden.check(folder / name, name, is_data=True)
            with tempfile.TemporaryDirectory(dir=out.parent) as beside:
                archive.pack(folder, [*names, *texts, STUDY], whole := Path(beside, out.name))
                whole.replace(out)
    except Altered as error:
        raise InputError(f"the file would not pass `flray verify`: {error}") from None
    except OSError as error:
        raise InputError(f"cannot export {error.filename or out}: {error.strerror}.") from None
    of_cells = {each.config for each in study.cells}
    return study, [name for name in names if name not in of_cells]


def _own_records(history: History) -> list[CellRecord]:
    if left := sum(run.status == "unfinished" for run in history.runs):
        raise InputError(
            f"{left} of the {len(history.runs)} cells of '{history.name}' have not ended. Run the "
            "job again, which resumes them."
        )
    own = [run for run in history.runs if run.run_id]
    if not any(run.status == "finished" for run in own):
        raise InputError(f"no cell of '{history.name}' has finished, so it has no result.")
    if recorded := len(history.runs) - len(own):
        log.warning("%d cells are the leaderboard's recorded results, and are left out.", recorded)
    return own


def _entries(cells: list[stored.StoredCell]) -> list[StudyCell]:
    labels = confidential.with_short_paths([cell.record.cell for cell in cells])
    return [
        StudyCell(
            config="",
            cell=own,
            names=cell.record.names,
            tuned=tuple(TunedValue(**each) for each in cell.record.tuned),
            expected=stored.outcome_of(cell.record),
            origin=cell.origin,
        )
        for cell, own in zip(cells, labels, strict=True)
    ]


def _built_again(
    history: History, entries: list[StudyCell], configs: list[dict[str, object]], folder: Path
) -> Grid:
    plugins.begin_run()
    try:
        variants = [variant_of(*each, folder) for each in zip(entries, configs, strict=True)]
        variants = [
            with_public_data_in(each, [(flray_home() / "data").resolve()]) for each in variants
        ]
        return prepare(job_of(history.name, history.axes, variants, folder), weights_of_run)
    except InputError as error:
        raise InputError(f"cannot build the cells again: {error} {stored.RESTORE}") from None


def _folders_of(grid: Grid, cells: list[stored.StoredCell]) -> set[Path]:
    """Where the job's files are, and where they were when it ran."""
    named = {path.parent for *_, path in paths_of(grid.job)}
    named |= confidential.folders_in([cell.values for cell in cells])
    named |= {Path(c.inputs[key]) for c in cells for key in FOLDERS if key in c.inputs}
    return named | {grid.job.folder} | {source.root for source in grid.job.plugin_sources()}


def _sums(grid: Grid) -> list[dict[str, str]]:
    return [contents(c.config, c.dataset) | further_files(c.config) for c in grid.cells]


def _study(
    history: History, grid: Grid, entries: list[StudyCell], places: list[str], hidden: Confidential
) -> Study:
    own = {each.reference: each for each in grid.job.components() if ":" in each.reference}
    for plugin in filter(why_unknown, own.values()):
        log.warning(
            "%s has no `depends_on`, so the files that it seems to read go in, and no variable. "
            "Try `flray verify` before you pass the file on.",
            plugin.title,
        )
    names = {name for each in own.values() for name in variables_of(each).values()}
    variables = {name: confidential.public_value(name) for name in sorted(names & {*os.environ})}
    for name in (name for name, value in variables.items() if value is None):
        log.warning("$%s may be a secret, so its value is left out. The verifier needs it.", name)
    cells = []
    for entry, place in zip(entries, places, strict=True):
        expected = entry.expected.model_copy(update={"reason": hidden.prose(entry.expected.reason)})
        cells.append(entry.model_copy(update={"config": f"{FILES}/{place}", "expected": expected}))
    return Study(
        name=history.name,
        axes=history.axes,
        case_keys=history.case_keys,
        started=history.started,
        looks=history.looks,
        cells=cells,
        variables=variables,
        written_by=reporting.written_by(),
    )


def _write(
    folder: Path, study: Study, gathered: StudyFiles, hidden: Confidential, with_data: bool
) -> tuple[Study, list[str]]:
    """Copies the files. Returns the study with those that are kept back, and the others' names."""
    names, left_out = [], {}
    for place, content in gathered.files.items():
        (target := folder / (name := f"{FILES}/{place}")).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, target)
        else:
            target.write_bytes(hidden.source(content) if name.endswith(".py") else content)
        if content in gathered.data and not with_data:
            left_out[name] = archive.sha256(target)
            continue
        shown = str(content) if isinstance(content, Path) else place
        confidential.check_file_name(place, shown)
        hidden.check(target, shown, is_data=content in gathered.data or content in gathered.weights)
        names.append(name)
    return study.model_copy(update={"left_out": left_out}), names


def _checked_report(
    study: Study, folder: Path, grid: Grid, sums: list[dict[str, str]]
) -> dict[str, bytes]:
    """Loads the copy as `verify` will, so that a file that it lacks shows now."""
    roots = {getattr(cell.config.data, "root", None) for cell in grid.cells}
    with unpacked_job(study, folder, True, list(filter(None, roots))) as job:
        copy = prepare(job)
        check_within(copy, folder)
        check_labels(study, [cell.config for cell in copy.cells])
        for then, now in zip(sums, _sums(copy), strict=True):
            if lacking := stored.differences(then, now):
                raise InputError(
                    f"{lacking[0]} would not be the same in the exported file. Keep all that a "
                    "plugin reads in its own folder, or name it by a parameter."
                )
        return reporting.report_texts(reporting.history_of(study, copy, folder))
