"""Reads what earlier releases have stored. No other module knows that there were any.

A stored config or run lacks the keys that were added after it. What it did is then not today's
default, but the value here.
"""

from collections.abc import Mapping
from typing import Any

from flray.config.labels import value_label
from flray.config.shares import KEY, real_share, with_share

REVISION = "revision"
"""The param that holds the round's revision. The runs without it are of the first."""
EARLIER = "1"
ANY = "*"

_TABLE = {"group": "none", "keep": ["*"], "tokenizer": "simple"}
_SQUARE = {"pattern": "white", "place": None}
_BY_SAMPLES = {"trust_counts": True}
# By section, and then by the component's name.
AS_IT_WAS: dict[str, dict[str, dict[str, Any]]] = {
    "data": {
        ANY: {"equal_rows": "independent", "server_share": 1.0},
        "csv": _TABLE,
        "parquet": _TABLE,
        "npz": {"group": "none"},
        "image_folder": {"group": "none", "background": "stored"},
    },
    "server": {ANY: {"buffers": "weighted"}},
    "defense": dict.fromkeys(("fedavg", "geometric_median", "robust_lr", "alignins"), _BY_SAMPLES),
    "privacy": dict.fromkeys(("central", "local"), {"seed": 0, "accountant": "rdp"}),
    "attack": {
        "badnets": _SQUARE,
        "projected_backdoor": _SQUARE,
        "neurotoxin": _SQUARE | {"mask_by": "step"},
        "dba": _SQUARE | {"thickness": 1},
        "a3fl": _SQUARE | {"pattern": "grey"},
        "alternating_min": {"finish": 0},
        "min_sum": {"bound": "greatest"},
        "fang": {"signs": "rule"},
        "mimic": {"warmup": 10, "keep": False},
        "label_flip": {"mode": "random"},
        "lml": {"probes": None},
    },
}


def upgraded_params(params: Mapping[str, str]) -> dict[str, str]:
    """A run's params, with the settings that it had and did not log."""
    if REVISION in params:
        return dict(params)
    found = {REVISION: EARLIER}
    for section in AS_IT_WAS:
        had = _as_it_was(section, params.get(section))
        found |= {f"{section}.{key}": value_label(value) for key, value in had.items()}
    return found | dict(params) | ({KEY: str(_share(params))} if KEY in params else {})


def upgraded_cell(cell: dict[str, Any], params: Mapping[str, str]) -> dict[str, Any]:
    """A run's place in its grid. It was labelled with the share of attackers that was asked for."""
    return with_share(cell, _share(params)) if KEY in params else cell


def upgraded_flags(params: Mapping[str, str], metrics: Mapping[str, float]) -> tuple[str, ...]:
    """Those that a run would have today. Its noise came from its seed."""
    return ("epsilon_simulated",) * (REVISION not in params and "epsilon" in metrics)


def upgraded_config(values: dict[str, Any]) -> dict[str, Any]:
    """A run's `config.yaml` spells every key out, and keeps its meaning. Other configs stay."""
    spelt_out = {"server": "timeout", "clients": "malicious_per_round", "evaluation": "probes"}
    is_resolved = {"format", "seed", "attack", "defense", "encryption"} <= values.keys() and all(
        isinstance(values.get(section), dict) and key in values[section]
        for section, key in spelt_out.items()
    )
    if not is_resolved or "task" in values:
        return values
    found = {key: _filled(key, value) for key, value in values.items()}
    probes = [_filled("attack", each) for each in values["evaluation"]["probes"] or ()]
    return found | {
        "task": "classification",
        "evaluation": values["evaluation"] | {"probes": probes},
    }


def note_on(settings: list[Mapping[str, str]]) -> tuple[str, ...]:
    """For a report of runs with these settings."""
    count = sum(each.get(REVISION) == EARLIER for each in settings)
    note = (
        f"{count} of its cells ran on an earlier flray (revision {EARLIER}), where an attack's "
        "bare name meant a weaker form, and other defaults differed. Each run's config.yaml has "
        "its settings."
    )
    return (note,) * bool(count)


def _share(params: Mapping[str, str]) -> float:
    return real_share(float(params[KEY]), int(params["clients.count"]))


def _as_it_was(section: str, name: object) -> dict[str, Any]:
    known = AS_IT_WAS.get(section, {})
    return known.get(ANY, {}) | known.get(str(name), {})


def _filled(section: str, spec: Any) -> Any:
    if not isinstance(spec, dict):
        return spec
    parts = {"of": [_filled(section, each) for each in spec["of"]]} if "of" in spec else {}
    return _as_it_was(section, spec.get("name")) | spec | parts
