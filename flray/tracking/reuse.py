"""Finds the stored run that stands for a cell, and says what has changed where there is none."""

import logging
from typing import Any

from flray.grid.cells import Cell
from flray.grid.identity import contents
from flray.tracking import schema
from flray.tracking.grids import by_cell
from flray.tracking.inputs import stored_inputs
from flray.tracking.store import Store
from flray.wording import first_few

log = logging.getLogger(__name__)


class Reuse:
    """Looks up an experiment's runs, given oldest first, by their cell and their config."""

    def __init__(self, store: Store, runs: list[Any]) -> None:
        self._store = store
        self._by_id = by_cell(runs[::-1])
        complete = [r for r in runs if {schema.COMPLETE, schema.CELL_ID} <= r.data.tags.keys()]
        self._by_setting = {run.data.tags.get(schema.SETTING): run for run in complete}

    def of(self, cell: Cell) -> Any:
        return self._by_id.get(cell.id)

    def current(self) -> list[Any]:
        return list(self._by_id.values())

    def forget(self, cell: Cell) -> None:
        self._by_id.pop(cell.id, None)

    def explain(self, cell: Cell) -> None:
        """Logs which code or data has changed, if the cell has no run but its config has one."""
        run = self._by_setting.get(cell.setting)
        if before := run and stored_inputs(self._store, run.info.run_id).get("contents"):
            now = contents(cell.config, cell.dataset)
            if changed := [name for name in now | before if now.get(name) != before.get(name)]:
                log.info("%s: runs again. Changed: %s", cell.label, first_few(changed))
