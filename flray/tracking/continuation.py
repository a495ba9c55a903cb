"""Starts a cell from the finished run of the same cell with fewer rounds."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flray.grid.cells import Cell
from flray.grid.lineage import as_if_not_last, why_not_continued
from flray.results import Result
from flray.tracking import description, schema
from flray.tracking.spool import Spool, updates_name
from flray.tracking.store import Store

log = logging.getLogger(__name__)


class Continuation:
    def __init__(self, store: Store, runs: list[Any], cells: list[Cell]) -> None:
        """`runs` are those of the experiment that may be built on."""
        self._store = store
        self._stored: dict[str, dict[int, str]] = defaultdict(dict)
        for run in runs:
            tags = run.data.tags
            is_whole = {schema.COMPLETE, schema.CELL_ID, schema.LINEAGE} <= tags.keys()
            if is_whole and tags.get(schema.STATUS) == "finished":
                self._stored[tags[schema.LINEAGE]][int(run.data.params["rounds"])] = run.info.run_id
        self._shorter: dict[str, Cell | None] = {}
        self._in_the_grid: dict[str, list[Cell]] = defaultdict(list)
        for cell in cells:
            self._in_the_grid[cell.lineage].append(cell)

    def shorter_cell(self, cell: Cell) -> Cell | None:
        """The cell of this grid with fewer rounds that this one can go on from, if any."""
        if cell.id not in self._shorter:
            config = cell.config
            kin = self._in_the_grid[cell.lineage] if config.tracking.save_state else []
            shorter = (other for other in kin if other.config.rounds < config.rounds)
            nearest = max(shorter, key=lambda other: other.config.rounds, default=None)
            can = nearest and not why_not_continued(config, nearest.config.rounds)
            self._shorter[cell.id] = nearest if can else None
        return self._shorter[cell.id]

    def head_start(self, cell: Cell, spool: Spool, results: Mapping[str, Result]) -> str | None:
        """Fills the spool from the longest such run, if any is further on. Returns its id."""
        runs = dict(self._stored[cell.lineage])
        for other in self._in_the_grid[cell.lineage]:
            if (result := results.get(other.id)) and result.status == "finished":
                runs[other.config.rounds] = str(result.run_id)
        if not (shorter := [rounds for rounds in runs if rounds < cell.config.rounds]):
            return None
        spool.rewind()
        rounds = max(shorter)
        if spool.round >= rounds:
            return None
        if why_not := why_not_continued(cell.config, rounds) or self._take(
            cell, runs[rounds], spool
        ):
            log.info("%s: does not go on from round %d: %s.", cell.label, rounds, why_not)
            return None
        return runs[rounds]

    def _take(self, cell: Cell, run_id: str, spool: Spool) -> str | None:
        """Copies that run's rounds and state into the spool. Returns the reason if it cannot."""
        store, config = self._store, cell.config
        if store.is_deleted(run_id):
            return "that run has been deleted"
        params = store.client.get_run(run_id).data.params
        if any(params.get(name, now) != now for name, now in description.versions().items()):
            return "that run had other versions of the libraries"
        if schema.STATE not in store.artifacts(run_id):
            return "that run kept no state"
        wanted = [r for r in config.tracking.save_updates if r <= int(params["rounds"])]
        if wanted and not set(map(updates_name, wanted)) <= store.artifacts(run_id, schema.UPDATES):
            return "that run did not save the updates that are wanted now"
        with tempfile.TemporaryDirectory(dir=spool.folder) as scratch:
            shorter = Spool(Path(scratch, "spool"))
            shorter.unpack(Path(store.files(run_id).download_artifacts(schema.STATE, scratch)))
            if not (state := shorter.rewind()):
                return "that run's state is damaged"
            for round in wanted:
                spool.keep_updates(round, store.read(run_id, updates_name(round)))
            spool.commit(list(as_if_not_last(shorter.records(after=spool.round), config)), state)
        return None
