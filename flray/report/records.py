"""What a report is made from: plain data, wherever it was stored."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class CellRecord:
    """One planned cell of the grid, whether or not it has run."""

    labels: dict[str, str]
    """Its value on each axis."""
    attack: str
    defense: str
    seed: int
    rounds: int
    goals: dict[str, Any] = field(default_factory=dict)
    """The spec of the targeted attack that each success metric measures."""
    knowledge: str = ""
    """What the attack was allowed to know, in a sentence."""
    tuned: tuple[dict[str, Any], ...] = ()
    """Each tuned parameter's `key`, `value`, `low` and `high`, and whether it is at an `edge`."""
    private: str = ""
    """Under what its defence can run on hidden updates."""
    status: str = "unfinished"
    """Or `finished`, `failed`, `not_applicable`."""
    reason: str = ""
    flags: tuple[str, ...] = ()
    summary: dict[str, float] = field(default_factory=dict)
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    """By metric, then by round."""
    cell: dict[str, Any] = field(default_factory=dict)
    """The values that `labels` spell."""
    names: dict[str, str] = field(default_factory=dict)
    """The display names of the attack and the defence, where they have any."""
    id: str = ""
    experiment: str = ""
    run_id: str | None = None
    model_sha256: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """As in its result."""
    settings: dict[str, str] = field(default_factory=dict)
    """All that decides its result but the seed, by dotted key. Empty if it never started."""

    @property
    def kind(self) -> tuple[str, ...]:
        """The same for the runs of a grid that differ only in their seed."""
        return tuple(label for axis, label in self.labels.items() if axis != "seed")

    def shown(self, role: str) -> str:
        return self.names.get(role) or getattr(self, role)


@dataclass(frozen=True, kw_only=True)
class History:
    name: str
    axes: list[str]
    runs: list[CellRecord]
    started: float
    run_id: str
    """Of the grid's parent run."""
    case_keys: tuple[str, ...] = ()
    """What its `case` axis sets."""
    notes: tuple[str, ...] = ()
    """What a reader should know of the cells that it holds and lacks."""
