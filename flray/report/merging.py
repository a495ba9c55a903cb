"""Merges several grids into one. What differs between them becomes an axis or part of a label."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from flray.errors import InputError
from flray.labels import value_label
from flray.report.records import CellRecord, History

ROLES = ("attack", "defense")
DERIVED = ("f", "num_malicious_clients", "num_malicious_nodes", "steps")
"""The keys whose defaults follow from the clients."""
DIGESTS = ("fingerprint", "code")
ABSENT = "none"


@dataclass(eq=False)
class _GridRun:
    run: CellRecord
    grid: History
    labels: dict[str, str]

    def setting(self, key: str) -> str:
        return self.run.settings.get(key, ABSENT)

    def settings(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.setting, keys))

    def given(self, axis: str) -> Any:
        """What its own grid calls it on this axis, in a list; empty if that has no such axis."""
        cell = {_plain(own): value for own, value in self.run.cell.items()}
        return [each[axis] for each in (cell, self.run.names) if axis in each][:1]

    def facet(self, but: str = "") -> tuple[str, ...]:
        return tuple(label for axis, label in self.labels.items() if axis not in (*ROLES, but))


def merge(grids: list[History]) -> History:
    """Every run needs its `settings`. Of two for the same settings and seed, the newer counts."""
    if len(grids) == 1:
        return grids[0]
    placed = [_GridRun(run, grid, {}) for grid in grids for run in grid.runs]
    by_age = sorted(placed, key=lambda each: each.grid.started)
    keys = list({key: None for each in placed for key in each.run.settings})
    axes = _axes(grids, by_age, [key for key in keys if _varies(placed, key)])
    typed = {
        (axis, value_label(v)): v for axis in axes for each in by_age for v in each.given(axis)
    }
    runs = []
    for duplicates in _grouped(placed, lambda each: (*each.labels.values(), each.run.seed)):
        run, labels = _newest(duplicates), {axis: duplicates[0].labels[axis] for axis in axes}
        cell = {axis: typed.get((axis, label), _parsed(label)) for axis, label in labels.items()}
        labels["seed"], cell["seed"] = str(run.seed), run.seed
        runs.append(replace(run, labels=labels, cell=cell))
    for same in _grouped(placed, lambda each: tuple(each.labels.values())):
        if differing := [key for key in keys if _varies(same, key)]:
            raise InputError(
                f"cannot merge cells that are all labelled {same[0].labels} but differ in "
                f"{differing[0]}. Report the grids one by one."
            )
    return History(
        name=" + ".join(dict.fromkeys(grid.name for grid in grids)),
        axes=[*axes, "seed"],
        runs=runs,
        started=max(grid.started for grid in grids),
        run_id=", ".join(grid.run_id for grid in grids),
        case_keys=tuple(dict.fromkeys(key for grid in grids for key in grid.case_keys)),
        notes=(f"It merges {len(grids)} grids.", *(n for grid in grids for n in grid.notes)),
    )


def _axes(grids: list[History], placed: list[_GridRun], keys: list[str]) -> list[str]:
    """Find the merged axes, and label every run on each. `keys` are the settings that vary."""
    axes = list({_plain(axis): None for grid in grids for axis in grid.axes if axis != "seed"})
    if "case" in axes and not all("case" in grid.axes for grid in grids):
        axes.remove("case")  # its keys then stand for themselves
    of_cases = [key for grid in grids for key in grid.case_keys if "case" in axes]

    def covered(axis: str, among: list[str]) -> list[str]:
        if axis == "case":
            return [key for key in keys if any(_covers(own, key) for own in of_cases)]
        return [key for key in keys if _owner(key, among) == axis]

    for axis in axes:
        _label(axis, covered(axis, axes), placed)
    explained = {key for axis in axes for key in covered(axis, axes)}
    loose = (key for key in keys if key not in explained and not _follows(key, placed))
    added = list(dict.fromkeys(_axis_for(key, placed) for key in loose))
    for axis in added:
        _label(axis, covered(axis, axes + added), placed)
    for axis in sorted(axes + added, key=ROLES.__contains__):
        _tell_apart(axis, covered(axis, axes + added), placed)
    return axes + [axis for axis in added if len({each.labels[axis] for each in placed}) > 1]


def _label(axis: str, keys: list[str], placed: list[_GridRun]) -> None:
    """The same settings get the same label, which is the newest grid's."""
    known = {_meaning(axis, keys, e): value_label(given) for e in placed for given in e.given(axis)}
    own = axis if any(axis in each.run.settings for each in placed) else axis.rpartition(".")[0]
    own = own if axis.count(".") > 1 else axis
    for named_alike in _grouped(placed, lambda each: each.setting(own)):
        plain = (key for key in keys if key != own and _last(key) not in DERIVED + DIGESTS)
        telling = [key for key in plain if _varies(named_alike, key)]
        for each in named_alike:
            found = known.get(_meaning(axis, keys, each))
            each.labels[axis] = found or _with(each.setting(own), each, telling, axis)


def _meaning(axis: str, keys: list[str], placed: _GridRun) -> tuple[str, ...]:
    """The settings that decide its value on this axis. Some are stored in a shorter form."""
    if axis.count(".") > 1:  # several such axes may share one setting
        return placed.settings([".".join(axis.split(".")[:2])])
    if axis.startswith("data.") and axis.endswith(("path", "test")):  # only the name is stored
        return placed.settings([*keys, "data.fingerprint"])
    if axis == "clients.per_round" and placed.setting(axis) == "all":
        return placed.settings(["clients.count"])
    return placed.settings([axis] if axis == "clients.per_round" else keys)


def _tell_apart(axis: str, keys: list[str], placed: list[_GridRun]) -> None:
    is_deep = axis.count(".") > 1
    for alike in _grouped(placed, lambda each: each.labels[axis]):
        facets = _grouped(alike, lambda each: each.facet(but=axis))
        telling: list[str] = []
        for key in sorted(keys, key=lambda key: _last(key) in DIGESTS):
            for scope in facets if is_deep or _last(key) in DERIVED else [alike]:
                parts = _grouped(scope, lambda each: each.settings(telling))  # noqa: B023
                if any(_varies(part, key) for part in parts):
                    telling.append(key)
                    break
        for each in alike:
            # The newest version of a plugin keeps the plain name.
            is_older = (
                _last(k) != "code" or each.setting(k) != alike[-1].setting(k) for k in telling
            )
            shown = [key for key, is_shown in zip(telling, is_older, strict=True) if is_shown]
            each.labels[axis] = _with(each.labels[axis], each, shown, axis)


def _with(label: str, placed: _GridRun, keys: list[str], axis: str) -> str:
    words = ", ".join(f"{key.removeprefix(f'{axis}.')}={placed.setting(key)}" for key in keys)
    if not words:
        return label
    return f"{label[:-1]}, {words})" if label.endswith(")") else f"{label}({words})"


def _follows(key: str, placed: list[_GridRun]) -> bool:
    """Whether a grid derives this setting from its axes, as `clients.weights` from `privacy`."""
    in_a_grid = any(_varies(own, key) for own in _grouped(placed, lambda each: id(each.grid)))
    return in_a_grid and not any(_varies(same, key) for same in _grouped(placed, _GridRun.facet))


def _axis_for(key: str, placed: list[_GridRun]) -> str:
    """The axis for a setting that varies: its component's key if it has one, or else its own."""
    section = key.partition(".")[0]
    return (
        section
        if any(section in each.run.settings for each in placed)
        else key.removesuffix(".code")
    )


def _newest(duplicates: list[_GridRun]) -> CellRecord:
    """The newest of equal runs, with the success rates that only the others have measured."""
    ranked = sorted(duplicates, key=lambda each: (each.run.status == "finished", each.grid.started))
    run = ranked[-1].run
    goals, summary = dict(run.goals), dict(run.summary)
    for other in (each.run for each in ranked[:-1] if each.run.status == "finished"):
        for metric, spec in other.goals.items():
            if spec not in goals.values() and metric in other.summary:
                name = metric if metric not in goals else f"{metric}-{len(goals) + 1}"
                goals[name], summary[name] = spec, other.summary[metric]
    return replace(run, goals=goals, summary=summary)


def _owner(key: str, axes: list[str]) -> str | None:
    return max((axis for axis in axes if _covers(axis, key)), key=len, default=None)


def _covers(axis: str, key: str) -> bool:
    """Whether the axis sets this key. A setting is stored two levels deep at most."""
    return f"{key}.".startswith(f"{'.'.join(_plain(axis).split('.')[:2])}.")


def _plain(axis: str) -> str:
    return axis.removesuffix(".name")


def _last(key: str) -> str:
    return key.rpartition(".")[2]


def _varies(placed: list[_GridRun], key: str) -> bool:
    return len({each.setting(key) for each in placed}) > 1


def _grouped(placed: list[_GridRun], by: Callable[[_GridRun], Hashable]) -> list[list[_GridRun]]:
    groups = defaultdict(list)
    for each in placed:
        groups[by(each)].append(each)
    return list(groups.values())


def _parsed(label: str) -> Any:
    try:
        value = json.loads(label)
    except ValueError:
        return label
    return value if isinstance(value, int | float) else label
