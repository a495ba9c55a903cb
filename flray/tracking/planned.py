"""What a report knows of a grid's cells from their configs alone, with no store."""

import json
from dataclasses import replace

from flray.grid.cells import Grid
from flray.report.records import CellRecord
from flray.tracking import description, settings
from flray.tracking.cell_records import record_of
from flray.tracking.database import Data, Info, StoredRun


def planned_records(name: str, grid: Grid) -> list[CellRecord]:
    entries = json.loads(description.manifest_text(grid))["cells"]
    runs = (StoredRun(Info("", "", 0), Data({}, description.params(c), {})) for c in grid.cells)
    return [
        replace(record_of(name, entry, None), settings=settings.of_run(run))
        for entry, run in zip(entries, runs, strict=True)
    ]
