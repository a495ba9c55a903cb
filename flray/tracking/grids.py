"""Lists an experiment's grids, and finds one by the number that tells it from the others."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from flray.errors import InputError, suggestion
from flray.tracking import schema
from flray.tracking.addresses import without_password
from flray.tracking.store import Store


class StoredGrid(NamedTuple):
    number: int
    """Its place among its experiment's grids, from 1. It never changes."""
    parent: Any
    """The run in MLflow that stands for the whole grid."""

    @property
    def run_id(self) -> str:
        return self.parent.info.run_id

    @property
    def started(self) -> float:
        """When it was last run, in seconds since 1970."""
        return float(self.parent.data.tags[schema.STARTED])


class Contents(NamedTuple):
    """What an experiment holds."""

    name: str
    runs: list[Any]
    """The runs that have not been deleted, newest first."""
    grids: list[StoredGrid]
    """The grids that can be read, in the order of their numbers."""

    def grid(self, number: int) -> StoredGrid:
        for grid in self.grids:
            if grid.number == number:
                return grid
        known = ", ".join(str(grid.number) for grid in self.grids) or "none"
        raise InputError(
            f"'{self.name}' has no grid {number!r}. It has {known}: `flray report` with --list "
            "describes them."
        )


def contents_of(store: Store, name: str) -> Contents:
    experiment_id = _experiment_id(store, name)
    runs, deleted = store.every_run(experiment_id), store.every_run(experiment_id, "deleted")
    # A deleted parent still says where its cells stand, for as long as any of them is left.
    kept = {run.info.run_id for run in runs}
    kept |= {run.data.tags.get(schema.PARENT) for run in runs if schema.CELL_ID in run.data.tags}
    grids = [
        grid
        for grid in numbered([*runs, *deleted])
        if grid.run_id in kept and schema.STARTED in grid.parent.data.tags
    ]
    return Contents(name, runs, grids)


def numbered(runs: Iterable[Any]) -> list[StoredGrid]:
    """The grids among these runs. One that has no number of its own gets the next."""
    parents = (run for run in runs if schema.GRID_ID in run.data.tags)
    found: dict[int, Any] = {}
    for parent in sorted(parents, key=lambda run: (run.info.start_time, run.info.run_id)):
        number = int(parent.data.tags.get(schema.GRID_NUMBER, 0))
        # Two machines that start a grid at the same moment may have taken the same number.
        found[number if number and number not in found else max(found, default=0) + 1] = parent
    return [StoredGrid(number, found[number]) for number in sorted(found)]


def belongs_to(run: Any, parent_id: str) -> bool:
    """Whether this is the run of one of that grid's cells, whichever grid began it."""
    tags = run.data.tags
    is_child = tags.get(schema.PARENT) == parent_id and schema.LINK not in tags
    return is_child or schema.member_tag(parent_id) in tags


def by_cell(newest_first: list[Any]) -> dict[str, Any]:
    """The run that stands for each cell today, by the cell's id."""
    cells = (run for run in reversed(newest_first) if schema.CELL_ID in run.data.tags)
    return {run.data.tags[schema.CELL_ID]: run for run in cells}


def _experiment_id(store: Store, name: str) -> str:
    if not (experiment := store.experiment_named(name)):
        # MLflow makes `Default` by itself, with the id 0.
        made = (each for each in store.experiments() if each.experiment_id != "0")
        names = [each.name for each in made if each.lifecycle_stage == "active"]
        advice = suggestion(name, names) if names else "Start one with `flray run`."
        raise InputError(f"no experiment '{name}' in {without_password(store.uri)}. {advice}")
    if experiment.lifecycle_stage != "active":
        raise InputError(store.how_to_restore(experiment))
    return experiment.experiment_id
