"""Writes `runs.csv`, with a line for each cell, for analyses that the report does not make."""

from typing import Any

from flray.escaping import as_csv
from flray.report.lifespan import lifespan, peak, poisoned_updates
from flray.report.records import CellRecord, History


def cells_as_csv(history: History) -> str:
    lines = [_identity(run) for run in history.runs]
    numbers = [_numbers(run) for run in history.runs]
    columns = sorted({name for each in numbers for name in each}, key=_order)
    rest = [*columns, "run_id", "model_sha256", "reason"]
    rows = (
        [*line.values(), *map(found.get, columns), run.run_id, run.model_sha256, run.reason]
        for run, line, found in zip(history.runs, lines, numbers, strict=True)
    )
    return as_csv([*lines[0], *rest], rows)


def _identity(run: CellRecord) -> dict[str, Any]:
    fixed = {"attack": run.shown("attack"), "defense": run.shown("defense")}
    fixed |= {"seed": str(run.seed), "rounds": str(run.rounds)}
    status = {"status": run.status, "flags": ", ".join(run.flags)}
    return {"experiment": run.experiment, **fixed, **run.labels, **status}


def _numbers(run: CellRecord) -> dict[str, Any]:
    if run.status != "finished":
        return {}
    found: dict[str, Any] = run.metrics | {f"summary/{k}": v for k, v in run.summary.items()}
    if (highest := peak(run)) is not None:
        found |= {"peak_success": highest, "poisoned_updates": sum(poisoned_updates(run).values())}
    if lasted := lifespan(run):
        found |= {"lifespan": lasted.rounds, "lifespan_is_lower_bound": not lasted.has_halved}
    return found


def _order(name: str) -> tuple[bool, str]:
    return name.startswith("summary/"), name
