"""The results that `flray.run` and `flray.load` return."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from math import isfinite
from typing import TYPE_CHECKING, Any, Literal

from flray.attacks.finding import Finding
from flray.errors import InputError, suggestion
from flray.labels import value_label
from flray.report.records import CellRecord
from flray.tasks.scores import CLASSIFICATION, Scorecard

if TYPE_CHECKING:
    import pandas

Status = Literal["finished", "failed", "not_applicable"]
Curves = dict[str, dict[int, float]]
"""Values by metric, and then by round."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """One cell's result."""

    run_id: str | None
    status: Status
    cell: dict[str, Any]
    """The cell's value on each axis of the grid."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The last value of each score."""
    summary: dict[str, float] = field(default_factory=dict)
    """What every table shows: each score's mean over the last evaluations, and the run's totals."""
    model_sha256: str | None = None
    round_seconds: list[float] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """Reasons to read the metrics with care, such as `diverged` or `attack_dropped`."""
    reason: str | None = None
    tuned: dict[str, float] = field(default_factory=dict)
    """What tuning chose, by dotted key."""
    finding: Finding | None = None
    """What an attack that searches has found: its `sentence`, `replay` and `doubts`."""
    scorecard: Scorecard | None = field(default=None, repr=False)
    """Describes the metrics of a finished cell. Its `headline` is the score that ranks cells."""

    def as_json(self) -> dict[str, Any]:
        """The result as plain data, with null for a metric that is not finite."""
        values = asdict(self)
        for key in ("metrics", "summary"):
            values[key] = {name: v if isfinite(v) else None for name, v in values[key].items()}
        del values["scorecard"]
        optional = ("reason", "tuned", "finding")
        return {key: value for key, value in values.items() if key not in optional or value}


class Results(list[Result]):
    """The cells' results, in the grid's order."""

    read_curves: Callable[[Result, tuple[str, ...]], Curves] | None = None

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each cell, with a column for each axis and each metric."""
        import pandas

        return pandas.DataFrame(
            _axes(each)
            | {f"tuned/{key}": value for key, value in each.tuned.items()}
            | {"status": each.status, **each.metrics, "flags": ", ".join(each.flags)}
            | {"run_id": each.run_id, "model_sha256": each.model_sha256, "reason": each.reason}
            | {f"summary/{name}": value for name, value in each.summary.items()}
            for each in self
        )

    def table(self) -> "pandas.DataFrame":
        """A row for each setting, with its scores over the seeds as the report writes them."""
        import pandas

        from flray.report import over_seeds
        from flray.report.estimates import STATISTIC

        head, *rows = over_seeds.rows_of(over_seeds.groups_of(as_records(self)))
        return pandas.DataFrame(rows, columns=pandas.Index(head, name=STATISTIC))

    def curves(self, *metrics: str) -> "pandas.DataFrame":
        """A row for each cell, metric and round: the axes, `round`, `metric` and `value`.

        By default it has every metric that is logged by round.
        """
        import pandas

        if not self.read_curves:
            raise InputError("only the results of flray.run and flray.load have curves.")
        found = [(_axes(each), self.read_curves(each, metrics)) for each in self]
        known = {name for _, curves in found for name in curves}
        if known and (unknown := [name for name in metrics if name not in known]):
            raise InputError(f"no cell logged '{unknown[0]}'. {suggestion(unknown[0], known)}")
        rows = (
            (*axes.values(), round, name, value)
            for axes, curves in found
            for name in metrics or sorted(curves)
            for round, value in curves.get(name, {}).items()
        )
        return pandas.DataFrame(
            rows, columns=[*(self[0].cell if self else ()), "round", "metric", "value"]
        )


def as_records(results: Results) -> list[CellRecord]:
    """The cells with as much as a table of unpaired means needs."""
    usual = next((each.scorecard for each in results if each.scorecard), CLASSIFICATION)
    return [
        CellRecord(
            labels={axis: value_label(value) for axis, value in each.cell.items()},
            attack="",
            defense="",
            seed=place,
            rounds=len(each.round_seconds),
            scorecard=each.scorecard or usual,
            status=each.status,
            flags=tuple(each.flags),
            summary=each.summary,
        )
        for place, each in enumerate(results)
    ]


def _axes(result: Result) -> dict[str, Any]:
    cell = result.cell.items()
    return {axis: value_label(v) if isinstance(v, dict | list) else v for axis, v in cell}
