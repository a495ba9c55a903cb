"""Stores a grid's report with its parent run, and puts the report's answer in the description."""

import json
import logging
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from flray.report.records import CellRecord
from flray.tracking import schema
from flray.tracking.history import read_experiments, read_grid
from flray.tracking.store import Store

log = logging.getLogger(__name__)

BEGIN, END = "<!-- flray rewrites this part -->", "<!-- end of flray's part -->"
LONGEST_NOTE = 8000


def log_report(store: Store, parent_id: str) -> None:
    """The results are safe by now, so a fault here only warns."""
    try:
        from flray.report.files import overview, write_report  # matplotlib is slow to import

        with tempfile.TemporaryDirectory() as folder:
            write_report(history := read_grid(store, parent_id), Path(folder))
            store.files(parent_id).log_artifacts(folder, schema.REPORT)
        _describe(store, parent_id, overview(history))
    except Exception as error:
        log.warning("The results are safe, but have no report (%r). Try `flray report`.", error)


def add_recorded(store: Store, name: str, runs: list[CellRecord], looks: Sequence[int]) -> None:
    """Has the report of the experiment's newest grid show these results beside its own."""
    parent_id = read_experiments(store, [name], every_grid=False, with_series=False).run_id
    entries = [vars(run) | {"scorecard": run.scorecard.as_text()} for run in runs]
    store.write(parent_id, schema.RECORDED, json.dumps({"looks": looks, "runs": entries}))
    log_report(store, parent_id)


def _describe(store: Store, parent_id: str, answer: str) -> None:
    """Replaces the earlier answer. The rest stays, since it may be the user's own."""
    note = store.client.get_run(parent_id).data.tags.get(schema.NOTE, "")
    rest = re.sub(f"{BEGIN}.*?{END}", "", note, flags=re.DOTALL).strip()
    whole = f"{rest}\n\n{BEGIN}\n\n{answer}\n\n{END}"
    store.client.set_tag(parent_id, schema.NOTE, whole if len(whole) <= LONGEST_NOTE else rest)
