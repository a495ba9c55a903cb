"""Checks that the labels under which a report shows a cell are true of its config."""

from math import isclose
from typing import Any

from flray.config.cases import CASE
from flray.config.keys import value_at
from flray.config.schema import Config
from flray.config.tuning import TUNED
from flray.sharing.study import Altered, Study, StudyCell
from flray.validation import canonical

ROLES = ("attack", "defense")


def check_labels(study: Study, configs: list[Config]) -> None:
    """A name that the author has chosen, by `as`, can be anything."""
    seeds: dict[tuple[str, ...], dict[int, dict[str, Any]]] = {}
    for entry, config in zip(study.cells, configs, strict=True):
        values = config.model_dump(mode="json")
        if sorted(entry.cell) != sorted(study.axes):
            raise Altered(f"the cell of {entry.config} has other axes than its study.")
        for key, shown in _labels(entry).items():
            if not _is_true(shown, _value_at(values, key), key in ROLES and key not in entry.names):
                raise Altered(f"{entry.config} does not have the {key} that the report shows.")
        own = {key: value for key, value in values.items() if key not in ("seed", "init")}
        others = seeds.setdefault(entry.setting, {})
        if config.seed in others or own != next(iter(others.values()), own):
            raise Altered(f"{entry.config} is averaged with cells that are not its other seeds.")
        others[config.seed] = own


def _labels(entry: StudyCell) -> dict[str, Any]:
    case = entry.cell.get(CASE)
    tuned = {each.key: each.value for each in entry.tuned}
    return entry.cell | (case if isinstance(case, dict) else {}) | tuned


def _value_at(values: Any, key: str) -> Any:
    """A tuned parameter's key may count its way through a list, as in `defense.steps.0.bound`."""
    for part in key.split("."):
        values = value_at(dict(enumerate(values)) if isinstance(values, list) else values, part)
    return values


def _is_true(shown: Any, actual: Any, is_a_name: bool = False) -> bool:
    if isinstance(shown, dict) and isinstance(actual, dict):
        return all(_is_true(item, value_at(actual, key)) for key, item in shown.items())
    if is_a_name and isinstance(actual, dict):
        actual = actual["name"].rpartition(":")[2]
    if isinstance(shown, int | float) and isinstance(actual, int | float):
        return isclose(shown, actual)
    if isinstance(shown, str) and shown != TUNED and isinstance(actual, str) and "/" not in actual:
        return canonical(shown.rpartition(":")[2]) == canonical(actual.rpartition(":")[2])
    return True
