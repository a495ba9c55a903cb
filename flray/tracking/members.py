"""Keeps a grid whole in MLflow when it shares cells with other grids.

A run has one parent, so a shared cell's run stays under the grid that began it. Every grid that has
the cell puts a tag of its own on that run, by which its charts and its report find it. It also gets
a child that links to the run. A link has no params and no metrics, so nothing counts a cell twice.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import chain
from typing import Any

from flray.grid.cells import Cell
from flray.tracking import description, schema, views
from flray.tracking.grids import belongs_to
from flray.tracking.lines import COLOURS, LegendEntry
from flray.tracking.points import log_batch
from flray.tracking.store import Store

OF_THE_PARENT = (schema.PARENT, schema.RUN_NAME, schema.LINE, schema.CURVE)
"""The tags that say where a cell stands in the grid that began it."""


class Members:
    def __init__(
        self, store: Store, experiment_id: str, parent_id: str, lines: dict[str, LegendEntry]
    ) -> None:
        self._store, self._experiment_id = store, experiment_id
        self._parent_id, self._lines = parent_id, lines
        self._tag = schema.member_tag(parent_id)
        self._is_deleted = cache(store.is_deleted)

    def tags(self, cell: Cell, stored: Mapping[str, str] = {}) -> dict[str, str]:
        """The tags to set on the cell's run, which has the `stored` ones."""
        line = self._lines[cell.id]
        tags = description.tags(cell, self._parent_id, line)
        tags[self._tag] = line.group_name(self._tag)
        kept: list[str] = [*OF_THE_PARENT] if self._has_another_parent(stored) else []
        kept += [schema.COLOUR] * (stored.get(schema.COLOUR) in COLOURS)
        return {name: v for name, v in tags.items() if name not in kept and stored.get(name) != v}

    def gather(self, found: Mapping[Cell, Any], runs: list[Any]) -> None:
        """Makes the runs `found` for its cells the grid's own. `runs` are all the experiment's."""
        children = [run for run in runs if run.data.tags.get(schema.PARENT) == self._parent_id]
        links = defaultdict(list)
        for link in (run for run in children if schema.LINK in run.data.tags):
            links[link.data.tags[schema.LINK]].append(link)
        for cell, run in found.items():
            self._set_tags(run, self.tags(cell, run.data.tags))
            if self._has_another_parent(run.data.tags):
                known = links[run.info.run_id]
                self._link(cell, run, known.pop() if known else None)
        # These lead to a run that is gone or is now a child, or two machines have each made one.
        for link in chain.from_iterable(links.values()):
            with self._store.unless_deleted(link.info.run_id):
                self._store.client.delete_run(link.info.run_id)
        ids = {run.info.run_id for run in found.values()}
        for run in runs:
            is_void = schema.SUPERSEDED in run.data.tags and run.info.run_id not in ids
            if is_void and belongs_to(run, self._parent_id):
                self._release(run)

    def _has_another_parent(self, tags: Mapping[str, str]) -> bool:
        parent_id = tags.get(schema.PARENT, self._parent_id)
        return parent_id != self._parent_id and not self._is_deleted(parent_id)

    def _link(self, cell: Cell, run: Any, link: Any) -> None:
        address = views.run_link(self._experiment_id, run.info.run_id, "overview")
        tags = {
            schema.PARENT: self._parent_id,
            schema.LINK: run.info.run_id,
            schema.RUN_NAME: f"{cell.label[:240]} (shared)",
            schema.NOTE: f"Another grid began this cell. **[Open its run]({address})**.",
        }
        link = link or self._store.client.create_run(self._experiment_id, tags=tags)
        self._set_tags(link, {name: v for name, v in tags.items() if link.data.tags.get(name) != v})
        # Nobody would end a link that showed as running.
        status = "SCHEDULED" if run.info.status == "RUNNING" else run.info.status
        if link.info.status != status:
            with self._store.unless_deleted(link.info.run_id):
                log_batch(self._store, link.info.run_id, status=status)

    def _release(self, run: Any) -> None:
        """For a run that was replaced while the grid ran: its cell must not be listed twice."""
        tags = run.data.tags
        names = [self._tag] + [schema.PARENT] * (tags.get(schema.PARENT) == self._parent_id)
        with self._store.unless_deleted(run.info.run_id):
            for name in tags.keys() & names:
                self._store.client.delete_tag(run.info.run_id, name)

    def _set_tags(self, run: Any, tags: dict[str, str]) -> None:
        if tags:
            with self._store.unless_deleted(run.info.run_id):
                log_batch(self._store, run.info.run_id, tags=tags)
