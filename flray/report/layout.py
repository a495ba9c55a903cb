"""Sorts a grid's runs into facets, rows and columns. Only seeds are ever averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from flray.errors import InputError
from flray.report.records import CellRecord, History
from flray.tasks.scores import Score

Item = TypeVar("Item")

NO_ATTACK = "none"
TASK_AXES = ("task", "task.name")
DEFENDERS_KEYS = (
    *("defense", "case", "algorithm", "server", "privacy", "encryption"),
    *("protocol", "selection", "compression"),
)
PROBLEMS_KEYS = ("data", "task", "partition", "clients", "attack")
SERVERS_OWN = ("data.holdout", "data.server_share", "clients.per_round", "clients.weights")
"""The defender sets these, although their sections describe the problem."""


@dataclass(eq=False)
class Group:
    """The runs that differ only in their seed."""

    labels: dict[str, str]
    runs: list[CellRecord] = field(default_factory=list)
    baseline: "Group | None" = None
    """The same settings with no attack, if this group has an attack and the grid has those."""

    @property
    def headline(self) -> Score:
        return self.runs[0].scorecard.headline

    @property
    def axes(self) -> dict[str, str]:
        """Its labels on the grid's own axes. Unless those name it, its defence comes first."""
        own = {axis: label for axis, label in self.runs[0].labels.items() if axis != "seed"}
        return own if any(map(is_a_choice, own)) else {"defense": self.labels["defense"]} | own

    @property
    def is_attacked(self) -> bool:
        return self.runs[0].attack != NO_ATTACK

    @property
    def is_targeted(self) -> bool:
        return "success_rate" in self.runs[0].goals

    @property
    def finished(self) -> list[CellRecord]:
        return [run for run in self.runs if run.status == "finished"]


@dataclass(eq=False)
class Facet:
    """One table of groups, which all have the same headline score and so can be compared."""

    title: str
    headline: Score
    row_axis: str
    column_axis: str
    number: int
    """Its place among the report's facets, from 1."""
    looks: tuple[int, ...] = ()
    case_keys: tuple[str, ...] = ()
    """Both are those of its grid's `History`."""
    rows: dict[str, dict[str, Group]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list({column: None for row in self.rows.values() for column in row})

    @property
    def groups(self) -> list[Group]:
        return [group for row in self.rows.values() for group in row.values()]

    @property
    def is_attacked(self) -> bool:
        return any(group.is_attacked for group in self.groups)

    @property
    def has_rivals(self) -> bool:
        """Whether its columns are several defences, or other choices of the defender."""
        return len(self.columns) > 1 and is_a_choice(self.column_axis, self.case_keys)

    def titled(self, start: str) -> str:
        return ", ".join(filter(None, (start, self.title)))

    def keyed(self, start: str) -> str:
        """The key of one of its tables among all of the report's."""
        return start + f"-{self.number}" * bool(self.title)


def arrange(history: History) -> list[Facet]:
    has_several_scores = len({run.scorecard.headline for run in history.runs}) > 1
    apart = [axis for axis in history.axes if has_several_scores and axis in TASK_AXES]
    together, case_keys = [axis for axis in history.axes if axis not in apart], history.case_keys
    row_axis, column_axis, facet_axes = _roles(together, case_keys)
    facet_axes += apart
    facets: dict[tuple[object, ...], Facet] = {}
    placed: set[tuple[Group, int]] = set()
    for run in history.runs:
        labels = _labels(run)
        headline, parts = run.scorecard.headline, [f"{axis}={labels[axis]}" for axis in facet_axes]
        title = ", ".join(parts + [f"score={headline.name}"] * (has_several_scores and not apart))
        number = len(facets) + 1
        new = Facet(title, headline, row_axis, column_axis, number, history.looks, case_keys)
        facet = facets.setdefault((headline, *parts), new)
        row = facet.rows.setdefault(labels[row_axis], {})
        group = row.setdefault(labels[column_axis], Group(labels))
        if (group, run.seed) in placed:
            raise InputError(f"two cells of the grid have the same labels: {run.labels}.")
        placed.add((group, run.seed))
        group.runs.append(run)
    for facet in facets.values():
        _find_baselines(facet)
    return list(facets.values())


def blocks(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Split the items into as few blocks as possible, of nearly equal size."""
    count = -(-len(items) // most)
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def is_a_choice(axis: str, case_keys: Sequence[str] = ()) -> bool:
    """Whether the defender picks the value, so that the best counts, and not the worst.

    Cases that set the data or the attackers are no rivals, or the easiest one would win.
    """
    sections = (key.partition(".")[0] for key in case_keys if key not in SERVERS_OWN)
    if axis == "case" and any(section in PROBLEMS_KEYS for section in sections):
        return False
    return axis.partition(".")[0] in DEFENDERS_KEYS


def _roles(axes: list[str], case_keys: Sequence[str]) -> tuple[str, str, list[str]]:
    """The axes of the rows, the columns and the facets.

    Attacks go down and defences across. Where one of them does not vary, another axis is used:
    for the columns a choice of the defender's, if there is one.
    """
    varying = dict.fromkeys(_role(axis, axes) for axis in axes if axis != "seed")
    further = [axis for axis in varying if axis not in ("attack", "defense")]
    across = int("attack" not in varying)
    if "defense" not in varying and further[across:]:
        candidates = [*further[across:], *further[:across]]
        chosen = next((a for a in candidates if is_a_choice(a, case_keys)), candidates[0])
        further.remove(chosen)
        further.insert(across, chosen)
    rows, columns = (
        role if role in varying or not further else further.pop(0) for role in ("attack", "defense")
    )
    return rows, columns, further


def _role(axis: str, axes: list[str]) -> str:
    kind = axis.removesuffix(".name")
    return kind if kind in ("attack", "defense") and kind not in axes else axis


def _labels(run: CellRecord) -> dict[str, str]:
    axes = list(run.labels)
    varying = {_role(axis, axes): label for axis, label in run.labels.items() if axis != "seed"}
    return {role: run.shown(role) for role in ("attack", "defense")} | varying


def _find_baselines(facet: Facet) -> None:
    """Rows of a `case` axis may differ in more than their attack, so settings are compared.

    A cell that others start from is not their baseline, since it has trained for fewer rounds.
    """
    by_attack = facet.row_axis.partition(".")[0] == "attack"
    for column in facet.columns:
        groups = [row[column] for row in facet.rows.values() if column in row]
        clean = [group for group in groups if not group.is_attacked]
        for group in (group for group in groups if group.is_attacked):
            alike = (
                each
                for each in clean
                if (by_attack and len(_starts(each) | _starts(group)) < 2)
                or _settings_but_attack(each) == _settings_but_attack(group)
            )
            group.baseline = next(alike, None)


def _starts(group: Group) -> set[str]:
    return {run.settings.get("init", "none") for run in group.runs if run.settings}


def _settings_but_attack(group: Group) -> dict[str, str]:
    settings = next((run.settings for run in group.runs if run.settings), {})
    return {key: value for key, value in settings.items() if key.partition(".")[0] != "attack"}
