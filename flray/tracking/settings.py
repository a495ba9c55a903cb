"""A stored run's settings, in a form in which runs of different grids and versions compare."""

import json
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import Any

from flray import migrations
from flray.errors import InputError
from flray.labels import value_label
from flray.report.records import CellRecord, History
from flray.tracking import schema
from flray.tracking.tuned_settings import by_their_ranges

IGNORED = ("seed", "evaluation.probes", "data.root")
SHORT = 6
OF_ONE_SOURCE = ("init.run", "init.code")


def of_run(run: Any) -> dict[str, str]:
    """A run's settings. A path counts by its file name, since other keys hash its content."""
    params = migrations.upgraded_params(run.data.params).items()
    found = {
        key: PurePath(value).name if value.startswith("/") else value
        for key, value in params
        if key not in IGNORED and not key.startswith("version.")
    }
    if not {"data.fingerprint", "clients.count"} <= found.keys():  # it is only just starting
        return {}
    found["data.fingerprint"] = found["data.fingerprint"][:SHORT]
    if found["clients.per_round"] == found["clients.count"]:
        found["clients.per_round"] = "all"
    code = run.data.tags.get(schema.CODE)
    return found | {f"{key}.code": digest for key, digest in json.loads(code or "{}").items()}


def comparable(grids: list[History]) -> list[History]:
    """Gives all runs the same keys. An unstarted run takes another seed's, or is left out."""
    grids = list(map(_by_their_sources, grids))
    runs = [run for grid in sorted(grids, key=lambda grid: grid.started) for run in grid.runs]
    if not any(run.settings for run in runs):
        raise InputError("no cell of these grids has started yet, so there is nothing to merge.")
    keys = {(key, _component(run.settings, key)) for run in runs for key in run.settings}
    filled = []
    for grid in grids:
        known = {run.kind: _completed(run, keys) for run in grid.runs if run.settings}
        kept = [replace(run, settings=known[run.kind]) for run in grid.runs if run.kind in known]
        left = len(grid.runs) - len(kept)
        note = f"{left} cells of '{grid.name}' have not started, and are left out."
        filled.append(replace(grid, runs=kept, notes=grid.notes + (note,) * bool(left)))
    return by_their_ranges(filled)


def _by_their_sources(grid: History) -> History:
    """Names the cell that another starts from by its settings, since each seed has its own run."""
    by_id = {(run.run_id, run.seed): run for run in grid.runs if run.settings}

    def source_of(run: CellRecord) -> CellRecord | None:
        return by_id.get((run.settings.get("init.run"), run.seed))

    pairs = [(run, source) for run in grid.runs if (source := source_of(run))]
    telling = {
        k for run, source in pairs for k, _ in source.settings.items() - run.settings.items()
    }

    def described(run: CellRecord) -> dict[str, str]:
        if not (source := source_of(run)):
            return run.settings
        shown = ((k, v) for k, v in described(source).items() if k in {*telling, "init.cell"})
        rest = {key: v for key, v in run.settings.items() if key not in OF_ONE_SOURCE}
        return rest | {"init.cell": value_label(dict(sorted(shown)))}

    return replace(grid, runs=[replace(run, settings=described(run)) for run in grid.runs])


def _completed(run: CellRecord, keys: set[tuple[str, str | None]]) -> dict[str, str]:
    """Fills in the default for each key that other runs have and this one did not log."""
    found = dict(run.settings)
    if lacking := {
        key for key, name in keys if key not in found and name == _component(found, key)
    }:
        names = tuple(sorted((key, value) for key, value in found.items() if "." not in key))
        found |= {key: value for key, value in _defaults(names).items() if key in lacking}
    return found


def _component(settings: dict[str, str], key: str) -> str | None:
    """The name of the component that has this key as a parameter, if any has."""
    return settings.get(key.partition(".")[0]) if "." in key else None


@cache
def _defaults(top_level: tuple[tuple[str, str], ...]) -> dict[str, str]:
    from flray.tracking.description import default_params  # it imports torch

    return default_params(dict(top_level))
