"""What a run gives back."""

from dataclasses import asdict, dataclass, field
from math import isfinite
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas

Status = Literal["finished", "failed", "not_applicable"]

SCORES = ("accuracy", "precision", "recall", "f1", "loss")


def is_score(metric: str) -> bool:
    return metric in (*SCORES, "success_rate") or metric.startswith("probe/")


@dataclass(frozen=True, kw_only=True)
class Result:
    """One cell's result."""

    run_id: str | None
    status: Status
    cell: dict[str, Any]
    """The cell's value on each axis of the grid."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Of the last round."""
    model_sha256: str | None = None
    round_seconds: list[float] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """Reasons to read the metrics with care, such as `diverged` or `attack_dropped`."""
    reason: str | None = None

    def as_json(self) -> dict[str, Any]:
        """With null for a metric that is not finite, which JSON cannot hold."""
        metrics = {name: v if isfinite(v) else None for name, v in self.metrics.items()}
        values = asdict(self) | {"metrics": metrics}
        return {key: value for key, value in values.items() if key != "reason" or value}


class Results(list[Result]):
    """The cells' results, in the grid's order."""

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each cell, with a column for each axis and each metric."""
        import pandas

        from flray.config.job import value_label

        return pandas.DataFrame(
            {
                axis: value_label(v) if isinstance(v, dict | list) else v
                for axis, v in each.cell.items()
            }
            | {"status": each.status, **each.metrics, "flags": ", ".join(each.flags)}
            | {"run_id": each.run_id, "model_sha256": each.model_sha256, "reason": each.reason}
            for each in self
        )
