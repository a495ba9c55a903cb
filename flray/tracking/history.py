"""Reads grids back from MLflow, as the plain data that a report is made from."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from flray import migrations
from flray.errors import InputError
from flray.report.merging import merge
from flray.report.records import CellRecord, History
from flray.report.series import series_of, uploads_matter
from flray.tasks.scores import Scorecard
from flray.tracking import schema, settings
from flray.tracking.cell_records import entry_of_orphan, record_of
from flray.tracking.faults import reading
from flray.tracking.grids import Contents, StoredGrid, belongs_to, by_cell, contents_of
from flray.tracking.store import Store
from flray.tracking.stored_graphs import stored_graphs
from flray.tracking.summary import late_mean


def newest_grid(store: Store, name: str) -> History:
    """The grid that was started last in this experiment, finished or not."""
    return read_experiments(store, [name], every_grid=False)


def read_experiments(
    store: Store,
    names: Sequence[str],
    every_grid: bool,
    with_series: bool = True,
    grid: int | None = None,
) -> History:
    """Merge each experiment's newest grid or all its grids, or read the one numbered `grid`.

    Curves need `with_series`.
    """
    if grid is not None and (every_grid or len(set(names)) > 1):
        raise InputError("a grid's number goes with one experiment, and without --all.")
    with reading(store):
        experiments = [contents_of(store, name) for name in dict.fromkeys(names)]
        if grid is None:
            grids = [each for found in experiments for each in _grids(store, found, every_grid)]
        else:
            grids = [_by_itself(store, experiments[0], experiments[0].grid(grid))]
        history = merge(settings.comparable(grids)) if len(grids) > 1 else grids[0]
        if not with_series:
            return _with_totals(store, history)
        history = _with_series(store, history)
        return history if len(grids) > 1 else _with_recorded(store, history)


def read_grid(store: Store, parent_id: str) -> History:
    experiment = store.client.get_experiment(store.client.get_run(parent_id).info.experiment_id)
    contents = contents_of(store, experiment.name)
    (grid,) = (each for each in contents.grids if each.run_id == parent_id)
    return _with_recorded(store, _with_series(store, _by_itself(store, contents, grid)))


def _with_recorded(store: Store, grid: History) -> History:
    if schema.RECORDED not in store.artifacts(grid.run_id):
        return grid
    added = json.loads(store.read(grid.run_id, schema.RECORDED))
    runs = [
        CellRecord(**each | {"scorecard": Scorecard.from_text(each["scorecard"])})
        for each in added["runs"]
    ]
    note = f"{len(runs)} cells are the leaderboard's recorded results, which have no curves."
    added_seeds = "Seeds were added where ranks were in doubt, and the tests allow for that."
    notes = (*grid.notes, *[note] * bool(runs), *[added_seeds] * (len(added["looks"]) > 1))
    return replace(grid, runs=runs + grid.runs, looks=tuple(added["looks"]), notes=notes)


def _grids(store: Store, contents: Contents, every_grid: bool) -> list[History]:
    """An experiment's grids, oldest first, without those that add no finished cell."""
    newest_first = sorted(contents.grids, key=lambda grid: grid.started, reverse=True)
    if newest_first and not every_grid:
        return [_by_itself(store, contents, newest_first[0])]
    name, stored = contents.name, by_cell(contents.runs)
    finished = {id for id, run in stored.items() if run.data.tags.get(schema.STATUS) == "finished"}
    grids: list[History] = []
    seen: set[str] = set()
    for each in newest_first:
        manifest = _manifest(store, each)
        ids = {entry["id"] for entry in manifest["cells"]}
        if not grids or (ids - seen) & finished:
            grid = _grid(manifest, each, stored)
            grids.insert(0, _without_the_abandoned(grid) if grids else grid)
            seen |= ids
    known = {each.run_id for each in contents.grids}
    unseen = (run for id, run in stored.items() if id in finished and id not in seen)
    orphans = [run for run in unseen if run.data.tags.get(schema.PARENT) not in known]
    if not (grids := [*_grids_of_orphans(name, orphans), *grids]):
        raise InputError(f"the experiment '{name}' holds no grid. Start one with `flray run`.")
    return grids


def _by_itself(store: Store, contents: Contents, grid: StoredGrid) -> History:
    """The grid with the results that it had, even where `--fresh` has since replaced them."""
    current = by_cell(contents.runs)
    own = [run for run in reversed(contents.runs) if belongs_to(run, grid.run_id)]
    renewed = {run.data.tags.get(schema.CELL_ID) for run in own}
    replaced = {
        id: run
        for run in own
        if (id := run.data.tags.get(schema.SUPERSEDED))
        and schema.COMPLETE in run.data.tags
        and id not in renewed
    }
    history = _grid(_manifest(store, grid), grid, current | replaced)
    notes = [f"This is grid {grid.number} of '{history.name}'."] * (len(contents.grids) > 1)
    if replaced:
        notes.append(
            f"A later grid has replaced {len(replaced)} of its cells, which show as before."
        )
    return replace(history, notes=(*notes, *_note_on_other_grids(history, contents.runs)))


def _grids_of_orphans(name: str, orphans: list[Any]) -> Iterator[History]:
    """`mlflow gc` purges a parent with its manifest. Merging finds the axes of its cells again."""
    alike = defaultdict(list)
    for run in orphans:
        alike[run.data.tags.get(schema.PARENT, ""), run.data.tags.get(schema.CURVE)].append(run)
    for (parent_id, _), seeds in alike.items():
        runs = [record_of(name, entry_of_orphan(run), run) for run in seeds]
        started = min(run.info.start_time for run in seeds) / 1000
        yield History(name=name, axes=["seed"], runs=runs, started=started, run_id=parent_id)


def _note_on_other_grids(grid: History, runs: list[Any]) -> tuple[str, ...]:
    finished = (run.data.tags for run in runs if run.data.tags.get(schema.STATUS) == "finished")
    others = {tags.get(schema.CELL_ID) for tags in finished} - {None, *(r.id for r in grid.runs)}
    note = (
        f"Other grids of '{grid.name}' have {len(others)} more finished "
        f"cell{'s' * (len(others) > 1)}: `flray report` with --all shows them."
    )
    return (note,) if others else ()


def _without_the_abandoned(grid: History) -> History:
    """Drop the settings of which no seed ever ended, such as those of a plugin since mended."""
    ended = {run.kind for run in grid.runs if run.status in ("finished", "not_applicable")}
    return replace(grid, runs=[run for run in grid.runs if run.kind in ended])


def _manifest(store: Store, grid: StoredGrid) -> dict[str, Any]:
    manifest = json.loads(store.read(grid.run_id, schema.MANIFEST))
    if manifest["format"] > int(schema.FORMAT):
        raise InputError(f"'{manifest['name']}' was run by a newer flray. Upgrade flray.")
    return migrations.upgraded_manifest(manifest)


def _grid(manifest: dict[str, Any], grid: StoredGrid, stored: dict[str, Any]) -> History:
    runs = [record_of(manifest["name"], each, stored.get(each["id"])) for each in manifest["cells"]]
    return History(
        name=manifest["name"],
        axes=manifest["axes"],
        # Two shares may have come to one count of attackers.
        runs=list({tuple(run.labels.values()): run for run in runs}.values()),
        started=grid.started,
        run_id=grid.run_id,
        number=grid.number,
        case_keys=tuple(manifest["case_keys"]),
    )


def _with_totals(store: Store, history: History) -> History:
    runs = []
    for run in history.runs:
        series = partial(store.series, str(run.run_id))
        total_of = partial(late_mean, run.scorecard, run.rounds)
        summary = migrations.upgraded_totals(run.summary, run.metrics, series, total_of)
        runs.append(replace(run, summary=summary))
    return replace(history, runs=runs)


def _with_series(store: Store, history: History) -> History:
    history, with_uploads = _with_totals(store, history), uploads_matter(history.runs)
    wanted = [(run, series_of(run, with_uploads)) for run in history.runs]
    found = store.many_series((str(run.run_id), name) for run, names in wanted for name in names)
    runs = [
        replace(run, curves={name: found[str(run.run_id), name] for name in names})
        for run, names in wanted
    ]
    notes = history.notes + migrations.note_on([run.settings for run in runs])
    return replace(history, runs=runs, notes=notes, graphs=stored_graphs(store, runs))
