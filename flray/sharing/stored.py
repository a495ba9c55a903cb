"""Builds a stored grid's cells again, and checks that their files are still those that ran."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flray import migrations
from flray.config.reader import read_text
from flray.data.generated import Digits, Synthetic
from flray.data.published import Published
from flray.errors import InputError
from flray.grid.cells import Cell
from flray.grid.identity import contents
from flray.plugins.files import signature
from flray.plugins.inputs import LIBRARY, LIVE, UNKNOWN
from flray.report.records import CellRecord
from flray.sharing.archive import candidates
from flray.sharing.study import CellEnd, RunOrigin
from flray.tracking import schema
from flray.tracking.inputs import further_files, stored_inputs
from flray.tracking.store import Store
from flray.wording import first_few

VERSION, DATA = "version.", "the data"
RESTORE = (
    "Restore what ran, say with --files in which folder a copy of it is, or run the job again."
)


@dataclass(frozen=True)
class StoredCell:
    record: CellRecord
    origin: RunOrigin
    values: dict[str, Any]
    """Its config."""
    inputs: dict[str, Any]
    fingerprint: str

    def check_unchanged(self, cell: Cell) -> None:
        """A cell's id would also change with a new key in flray, so the parts are compared."""
        if cell.id == self.record.id:
            return
        then = self.inputs.get("contents", {}) | {DATA: self.fingerprint}
        now = contents(cell.config, cell.dataset)
        files = further_files(cell.config)
        is_earlier = self.origin.versions[migrations.REVISION] == migrations.EARLIER
        data = cell.config.data
        is_given = isinstance(data, Digits | Synthetic | Published) and ":" not in data.reference
        if is_earlier and is_given and not cell.dataset.pretrained:
            then[DATA] = now[DATA]  # it was summed in another way, but is no user's to change
        changed = differences(then, now) + differences(self.inputs.get("files", files), files)
        is_unrecorded = "files" not in self.inputs and (files or now.keys() - then.keys())
        if is_unrecorded or (changed and is_earlier):
            raise InputError(
                f"'{cell.label}' ran on an earlier flray, whose records cannot show that "
                f"{first_few(changed or [*files])} is still what ran. Run the job again."
            )
        if changed:
            is_guessed = any(name.startswith(UNKNOWN) for name in now)
            advice = " If a plugin only writes that file, give it `depends_on`." * is_guessed
            raise InputError(
                f"since '{cell.label}' ran, this has changed: {first_few(changed)}. "
                f"{RESTORE}{advice}"
            )


def differences(then: dict[str, str], now: dict[str, str]) -> list[str]:
    """The names of the sums that differ. A file that has moved has its sum under another name."""
    first, second = (
        {name: sum for name, sum in each.items() if not name.startswith((UNKNOWN, LIBRARY))}
        for each in (then, now)
    )
    shared = {*first.values()} & {*second.values()}
    is_kept = {
        name: first.get(name, sum) == second.get(name, sum) and sum in shared
        for name, sum in (second | first).items()
    }
    return [name for name in is_kept if not is_kept[name]]


def stored_cells(store: Store, name: str, records: Iterable[CellRecord]) -> list[StoredCell]:
    runs, cells = runs_by_id(store, name), []
    for record in records:
        run = runs[run_id := str(record.run_id)]
        values = read_text(store.read(run_id, schema.CONFIG), schema.CONFIG).values
        inputs = stored_inputs(store, run_id)
        if _has_no_name(values) or any(key.startswith(LIVE) for key in inputs.get("contents", ())):
            raise InputError(
                "a class was passed to `flray.run` as an object, and the store does not have its "
                "code. Put it in a file, name it as 'my_file.py:Name', and run the job again."
            )
        fingerprint = run.data.params["data.fingerprint"]
        cells.append(StoredCell(record, origin_of(run), values, inputs, fingerprint))
    return cells


def runs_by_id(store: Store, name: str) -> dict[str, Any]:
    runs = store.every_run(store.experiment_named(name).experiment_id)
    return {run.info.run_id: run for run in runs}


def outcome_of(record: CellRecord) -> CellEnd:
    """A cell that failed keeps no numbers, since nothing could check them."""
    keys = CellEnd.model_fields if record.status == "finished" else ("status", "reason")
    return CellEnd(**{key: getattr(record, key) for key in keys})


def origin_of(run: Any) -> RunOrigin:
    params = migrations.upgraded_params(run.data.params)
    kept = (key for key in sorted(params) if key.startswith(VERSION) or key == migrations.REVISION)
    versions = {key.removeprefix(VERSION): params[key] for key in kept}
    return RunOrigin(versions=versions, processor=run.data.tags.get(schema.PROCESSOR, ""))


def folder_then(cells: Sequence[StoredCell], key: str) -> Path:
    """One of the folders in `inputs.json`, or the current one if that is gone."""
    folders = (cell.inputs.get(key, "") for cell in reversed(cells))
    return Path(next(filter(os.path.isdir, folders), Path.cwd()))


def relocated(value: Any, first: Path | None) -> Any:
    """A config with its paths where the files are now: under `first`, as before, or under here."""
    if isinstance(value, dict):
        return {key: relocated(item, first) for key, item in value.items()}
    if isinstance(value, list):
        return [relocated(item, first) for item in value]
    if not (isinstance(value, str) and value.startswith("/")):
        return value
    file, colon, name = value.rpartition(":") if ".py:" in value else (value, "", "")
    places = [*candidates(path := Path(file), [first] if first else []), path]
    places += candidates(path, [Path.cwd()])
    return f"{next((p for p in places if signature(p)), file)}{colon}{name}"


def _has_no_name(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("name") == "" or _has_no_name([*value.values()])
    return isinstance(value, list) and any(map(_has_no_name, value))
