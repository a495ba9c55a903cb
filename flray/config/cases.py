"""`case`: an axis whose values each set several keys."""

from collections.abc import Collection
from typing import Any

from flray.config.display_names import AS, unnamed
from flray.config.keys import value_at, with_value, within
from flray.config.reader import dotted
from flray.config.schema import Config
from flray.errors import InputError, suggestion

CASE = "case"
KEY = f"grid.{CASE}"
FORM = "must be a list of mappings, as in `- {as: small, data: digits, model: mlp}`."
Case = dict[str, Any]
"""Values by dotted key, and perhaps `as`."""


def flat_cases(given: Any, fixed: Collection[str]) -> list[Case]:
    """Checks the cases and gives each dotted keys. `fixed` are the keys that cannot vary."""
    listed = given if isinstance(given, list) else [given]
    if not listed or not all(isinstance(case, dict) for case in listed):
        raise InputError(FORM, KEY)
    return [_flat(case, fixed) for case in listed]


def _flat(case: dict[str, Any], fixed: Collection[str]) -> Case:
    """Flattens a case. A mapping with no name adds to the file's section, as under `grid`."""
    flat: Case = {}
    for typed, value in case.items():
        key = dotted(typed)
        if (top := key.partition(".")[0]) in fixed:
            raise InputError(f"{key} changes no result, so it cannot vary. Set it once.", KEY)
        if key != AS and top not in Config.model_fields:
            advice = suggestion(top, [AS, *(k for k in Config.model_fields if k not in fixed)])
            raise InputError(f"has the unknown key '{typed}'. {advice} It {FORM}", KEY)
        is_section = key == top and key not in (AS, "init") and isinstance(value, dict)
        items = [(key, value)]
        if is_section and "name" not in map(dotted, value):
            items = [(f"{key}.{dotted(inner)}", item) for inner, item in value.items()]
        for key, item in items:
            if key in flat:
                raise InputError(f"gives {key} twice. Remove one.", KEY)
            flat[key] = item
    return flat


def keys_of(cases: list[Case]) -> list[str]:
    return list({key: None for case in cases for key in unnamed(case)})


def refuse_overlap(grid: dict[str, list[Any]]) -> None:
    for key in keys_of(grid.get(CASE, [])):
        if key in grid:
            raise InputError(f"sets {key}, which is an axis too. Keep one of the two.", KEY)


def overridden(case: Case, key: str, value: Any) -> Case:
    """Changes a case so that an override of `key` holds in it."""
    kept = {own: item for own, item in case.items() if not within(own, key)}
    for own in [own for own in kept if within(key, own)]:
        kept[own] = with_value(kept[own], key[len(own) + 1 :], value)
    return kept


def placed(error: InputError, case: Case) -> InputError:
    """Points an error at the case, if the case sets the key that it is about."""
    key = dotted(error.key)
    if not any(within(key, own) or within(own, key) for own in unnamed(case)):
        return error
    name = value_at(case, AS)
    return InputError(f"in the case '{name}', {error}" if name else str(error), KEY)
