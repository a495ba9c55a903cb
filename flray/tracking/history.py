"""Reads grids back from MLflow, as the plain data that a report is made from."""

import json
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from flray import migrations
from flray.config.labels import value_label
from flray.errors import InputError, StorageError, suggestion
from flray.report import lifespan
from flray.report.merging import merge
from flray.report.records import History, Run
from flray.results import is_score
from flray.tracking import schema, settings
from flray.tracking.schema import REPORT, SUMMARY
from flray.tracking.store import Store, without_password
from flray.tracking.summary import totals_of

log = logging.getLogger(__name__)

CURVES = ("accuracy", "success_rate")


def newest_grid(store: Store, name: str) -> History:
    """The grid that was last started in this experiment, finished or not."""
    return read_experiments(store, [name], every_grid=False)


def read_experiments(
    store: Store, names: Sequence[str], every_grid: bool, with_series: bool = True
) -> History:
    """Each one's newest grid or all its grids, as one. Without series no summary is read."""
    with reading(store):
        grids = [g for name in dict.fromkeys(names) for g in _grids(store, name, every_grid)]
        history = merge(settings.comparable(grids)) if len(grids) > 1 else grids[0]
        return _with_series(store, history) if with_series else history


def read_grid(store: Store, parent_id: str) -> History:
    parent = store.client.get_run(parent_id)
    runs = list(store.runs(parent.info.experiment_id))
    grid = _grid(store, parent, runs)
    return _with_series(store, replace(grid, notes=_of_others(grid, runs)))


@contextmanager
def reading(store: Store) -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except (MlflowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise StorageError(f"cannot read from {without_password(store.uri)}: {cause}") from None


def log_report(store: Store, parent_id: str) -> None:
    """The results are stored by now, so no fault here may fail the grid."""
    try:
        from flray.report.files import write_report  # matplotlib is slow to import

        with tempfile.TemporaryDirectory() as folder:
            write_report(read_grid(store, parent_id), Path(folder))
            store.client.log_artifacts(parent_id, folder, REPORT)
    except Exception as error:
        log.warning("The results are safe, but have no report (%r). Try `flray report`.", error)


def _runs(store: Store, name: str) -> list[Any]:
    experiment = store.client.get_experiment_by_name(name)
    if not experiment:
        # MLflow makes `Default` by itself, with the id 0.
        names = [e.name for e in store.client.search_experiments() if e.experiment_id != "0"]
        advice = suggestion(name, names) if names else "Start one with `flray run`."
        raise InputError(f"no experiment '{name}' in {without_password(store.uri)}. {advice}")
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"the experiment '{name}' is in MLflow's bin. Restore it with "
            f"`mlflow experiments restore -x {experiment.experiment_id}`."
        )
    return list(store.runs(experiment.experiment_id))


def _grids(store: Store, name: str, every_grid: bool) -> list[History]:
    """Oldest first. An earlier grid is left out if it adds no finished cell."""
    runs = _runs(store, name)
    parents = [run for run in runs if schema.STARTED in run.data.tags]
    if not parents:
        raise InputError(f"the experiment '{name}' holds no grid. Start one with `flray run`.")
    parents.sort(key=lambda run: float(run.data.tags[schema.STARTED]))
    grids = [_grid(store, parents.pop(), runs)]
    if not every_grid:
        return [replace(grids[0], notes=_of_others(grids[0], runs))]
    for parent in reversed(parents):
        seen, grid = {run.id for grid in grids for run in grid.runs}, _grid(store, parent, runs)
        if any(run.status == "finished" and run.id not in seen for run in grid.runs):
            grids.insert(0, _without_the_abandoned(grid))
    return grids


def _of_others(grid: History, runs: list[Any]) -> tuple[str, ...]:
    finished = (run.data.tags for run in runs if run.data.tags.get(schema.STATUS) == "finished")
    others = {tags.get(schema.CELL_ID) for tags in finished} - {None, *(r.id for r in grid.runs)}
    note = (
        f"Other grids of '{grid.name}' have {len(others)} more finished "
        f"cell{'s' * (len(others) > 1)}: `flray report` with --all shows them."
    )
    return (note,) if others else ()


def _without_the_abandoned(grid: History) -> History:
    """Settings of which no seed ever came to an end, such as a plugin's before it was mended."""
    ended = {run.kind for run in grid.runs if run.status in ("finished", "not_applicable")}
    return replace(grid, runs=[run for run in grid.runs if run.kind in ended])


def _grid(store: Store, parent: Any, newest_first: list[Any]) -> History:
    with tempfile.TemporaryDirectory() as folder:
        path = store.client.download_artifacts(parent.info.run_id, schema.MANIFEST, folder)
        manifest = json.loads(Path(path).read_text("utf-8"))
    if manifest["format"] > int(schema.FORMAT):
        raise InputError(f"'{manifest['name']}' was run by a newer flray. Upgrade flray.")
    # By id and not by parent: a later grid that shares a cell takes its run over.
    stored = {run.data.tags.get(schema.CELL_ID): run for run in reversed(newest_first)}
    runs = [_run(manifest["name"], each, stored.get(each["id"])) for each in manifest["cells"]]
    return History(
        name=manifest["name"],
        axes=manifest["axes"],
        # Two shares may have come to one count of attackers.
        runs=list({tuple(run.labels.values()): run for run in runs}.values()),
        started=float(parent.data.tags[schema.STARTED]),
        run_id=parent.info.run_id,
        case_keys=tuple(manifest.get("case_keys", ())),
    )


def _run(experiment: str, entry: dict[str, Any], stored: Any) -> Run:
    planned = Run(
        labels={axis: value_label(value) for axis, value in entry["cell"].items()},
        names=entry.get("names", {}),
        experiment=experiment,
        **{k: entry[k] for k in ("id", "cell", "attack", "defense", "seed", "rounds", "goals")},
        knowledge=entry.get("knowledge", ""),
        tuned=tuple(entry.get("tuned", ())),
        private=entry.get("private", ""),
    )
    if not stored:
        return planned
    tags, metrics = stored.data.tags, stored.data.metrics
    params = stored.data.params
    cell = migrations.upgraded_cell(planned.cell, params)
    return replace(
        planned,
        run_id=stored.info.run_id,
        status=tags.get(schema.STATUS, planned.status),
        reason=tags.get(schema.REASON, ""),
        flags=tuple(filter(None, tags.get(schema.FLAGS, "").split(", ")))
        + migrations.upgraded_flags(params, metrics),
        cell=cell,
        labels={axis: value_label(value) for axis, value in cell.items()},
        model_sha256=tags.get(schema.MODEL_SHA256),
        metrics={name: value for name, value in metrics.items() if is_score(name)},
        summary={k.removeprefix(SUMMARY): v for k, v in metrics.items() if k.startswith(SUMMARY)},
        settings=settings.of_run(stored),
    )


def _with_series(store: Store, history: History) -> History:
    runs = []
    for run in history.runs:
        names = [name for name in CURVES if name in run.metrics]
        names += [lifespan.ATTACKERS] if names and lifespan.window(run) else []
        curves = {name: store.series(str(run.run_id), name) for name in names}
        summary = totals_of(run, partial(store.series, str(run.run_id)))
        runs.append(replace(run, curves=curves, summary=summary))
    notes = history.notes + migrations.note_on([run.settings for run in runs])
    return replace(history, runs=runs, notes=notes)
