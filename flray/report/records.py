"""The plain data that a report is made from: a grid, and a record of each of its cells."""

from dataclasses import dataclass, field
from typing import Any

from flray.tasks.scores import Scorecard

MOST_GRAPHS = 24


@dataclass(frozen=True, kw_only=True)
class CellRecord:
    """One planned cell of the grid, whether or not it has run."""

    labels: dict[str, str]
    """Its value on each axis."""
    attack: str
    defense: str
    seed: int
    rounds: int
    scorecard: Scorecard
    goals: dict[str, Any] = field(default_factory=dict)
    """The spec of the targeted attack that each success metric measures."""
    knowledge: str = ""
    """What the attack was allowed to know, in a sentence."""
    scored: str = ""
    """Whose models its scores are of, in a few words."""
    tuned: tuple[dict[str, Any], ...] = ()
    """Each tuned parameter's `key`, `value`, `low` and `high`, and whether it is at an `edge`."""
    private: str = ""
    """The kinds of encryption under which its defence can run."""
    status: str = "unfinished"
    """One of `unfinished`, `finished`, `failed` and `not_applicable`."""
    reason: str = ""
    flags: tuple[str, ...] = ()
    finding: str = ""
    """What worked, in a sentence, if its attack searched."""
    doubts: tuple[str, ...] = ()
    summary: dict[str, float] = field(default_factory=dict)
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    """Values by metric, and then by round."""
    cell: dict[str, Any] = field(default_factory=dict)
    """Its values on the axes, of which `labels` has the text."""
    names: dict[str, str] = field(default_factory=dict)
    """The display names of the attack and the defence, where they have any."""
    id: str = ""
    experiment: str = ""
    run_id: str | None = None
    model_sha256: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """The last value of each score, as in its `Result`."""
    settings: dict[str, str] = field(default_factory=dict)
    """All that decides its result but the seed, by dotted key. Empty if it never started."""

    @property
    def kind(self) -> tuple[str, ...]:
        """A key that the runs of a grid share if they differ only in their seed."""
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
    """The id of the grid's parent run in MLflow."""
    number: int | None = None
    """The grid's number in its experiment. Merged grids have none."""
    case_keys: tuple[str, ...] = ()
    """The config keys that its `case` axis sets."""
    looks: tuple[int, ...] = ()
    """If seeds were added where ranks were in doubt: the counts of seeds that were planned."""
    notes: tuple[str, ...] = ()
    """Sentences for the reader, such as which cells are left out."""
    graphs: tuple[tuple[CellRecord, bytes], ...] = ()
    """Some of its gossiping cells, each with the PNG of its graph."""
