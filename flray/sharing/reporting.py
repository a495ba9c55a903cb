"""Writes a study's report from its configs and its expected numbers, and from nothing else."""

import hashlib
import json
import re
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import flray
from flray.grid.cells import Grid
from flray.plugins.files import digest
from flray.report.records import CellRecord, History
from flray.sharing.study import FILES, REPORT, Altered, Study, StudyCell
from flray.tracking.planned import planned_records

TEXTS = (".html", ".csv", ".md", ".tex")
LAST_DIGITS = re.compile(rb"(?<=\.\d{9})\d+")  # they depend on the processor


def history_of(study: Study, grid: Grid, folder: Path) -> History:
    pairs = zip(study.cells, planned_records(study.name, grid), strict=True)
    return History(
        name=study.name,
        axes=study.axes,
        runs=[_record(entry, planned, folder) for entry, planned in pairs],
        started=study.started,
        run_id="",
        case_keys=study.case_keys,
        looks=study.looks,
    )


def write(history: History, folder: Path, with_pdfs: bool = False) -> Path:
    # Importing matplotlib writes a cache, which belongs in the verifier's new folder.
    from flray.report.files import write_report

    return write_report(history, folder, with_pdfs=with_pdfs)


def report_texts(history: History) -> dict[str, bytes]:
    """The report's files by their entries, but for the pictures, which nothing could check."""
    with tempfile.TemporaryDirectory() as scratch:
        write(history, Path(scratch))
        paths = (path for path in Path(scratch).iterdir() if path.suffix in TEXTS)
        return {f"{REPORT}/{path.name}": path.read_bytes() for path in paths}


def written_by() -> str:
    parts = [digest(Path(flray.__file__).parent), *map(version, ("scipy", "matplotlib", "jinja2"))]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def confirms_report(study: Study, history: History, folder: Path) -> bool:
    """Whether the file's report is the one of its numbers. Another flray may word it otherwise."""
    paths = sorted(filter(Path.is_file, (folder / REPORT).rglob("*")))
    own = report_texts(history) if paths else {}
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if name not in own or _rounded(own[name]) != _rounded(path.read_bytes()):
            if study.written_by == written_by():
                raise Altered(f"{name} is not the report of the file's own configs and numbers.")
            return False
    return True


def _rounded(text: bytes) -> bytes:
    return LAST_DIGITS.sub(b"", text)


def _record(entry: StudyCell, planned: CellRecord, folder: Path) -> CellRecord:
    here = json.dumps(f"{folder / FILES}/")[1:-1]

    def anywhere(values: dict[str, Any]) -> dict[str, Any]:
        return json.loads(json.dumps(values).replace(here, ""))

    return replace(
        planned,
        id="",
        goals=anywhere(planned.goals),
        settings=anywhere(planned.settings) | {"data.fingerprint": ""},
        tuned=tuple(each.model_dump() for each in entry.tuned),
        **dict(entry.expected),
    )
