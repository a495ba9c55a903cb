"""Reads what earlier releases have stored. No other module knows that there were any.

Each function takes a stored thing and returns it in today's form. A stored config or run lacks the
keys that were added after it, and the value that it ran with may differ from today's default.

Checkpoints need no migration. They are found by a cell's id, which holds the revision of the round
loop, so an earlier release's checkpoint is never loaded. `why_not_resumed` tells the user so.
"""

import json
import sqlite3
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import safetensors.numpy

from flray.attacker_share import KEY, real_share, with_share
from flray.labels import value_label
from flray.tasks.scores import CLASSIFICATION

REVISION = "revision"
"""The param that holds the revision of the round loop. A run without it has revision 1."""
EARLIER = "1"
ANY = "*"
STATE_DICT, EXPORTED = "model/state_dict.safetensors", "model/data/model.pt2"
EXPORTED_FLOAT32 = 7  # the number that torch's archives give this type
LOCK_SECONDS = 20

Series = Callable[[str], dict[int, float]]
"""From the name of a run's metric to its values by round."""

_TABLE = {"group": "none", "keep": ["*"], "tokenizer": "simple"}
_SQUARE = {"pattern": "white", "place": None}
_BY_SAMPLES = {"trust_counts": True}
# The values that earlier runs had for keys that they lack: by section, then by component.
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
    """Adds the settings that the run had and did not log."""
    if params.get("task", "none") == "none":
        params = {**params, "task": "classification"}
    if REVISION in params:
        return dict(params)
    found = {REVISION: EARLIER}
    for section in AS_IT_WAS:
        had = _as_it_was(section, params.get(section))
        found |= {f"{section}.{key}": value_label(value) for key, value in had.items()}
    return found | dict(params) | ({KEY: str(_share(params))} if KEY in params else {})


def upgraded_cell(cell: dict[str, Any], params: Mapping[str, str]) -> dict[str, Any]:
    """Labels a run's place in its grid with the real share of attackers, not the one asked for."""
    return with_share(cell, _share(params)) if KEY in params else cell


def upgraded_flags(params: Mapping[str, str], metrics: Mapping[str, float]) -> tuple[str, ...]:
    """The flags that a run lacks. Its privacy noise came from its seed, and so was no secret."""
    return ("epsilon_simulated",) * (REVISION not in params and "epsilon" in metrics)


def upgraded_config(values: dict[str, Any]) -> dict[str, Any]:
    """Keeps the meaning of a run's `config.yaml`, known by its spelling out every key.

    A config that a user wrote is returned as it is, and gets today's defaults.
    """
    spelt_out = {"server": "timeout", "clients": "malicious_per_round", "evaluation": "probes"}
    is_resolved = {"format", "seed", "attack", "defense", "encryption"} <= values.keys() and all(
        isinstance(values.get(section), dict) and key in values[section]
        for section, key in spelt_out.items()
    )
    if not is_resolved:
        return values
    if "task" in values:
        return values | {"task": values["task"] or "classification"}
    found = {key: _filled(key, value) for key, value in values.items()}
    probes = [_filled("attack", each) for each in values["evaluation"]["probes"] or ()]
    return found | {
        "task": "classification",
        "evaluation": values["evaluation"] | {"probes": probes},
    }


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that a grid's `grid.json` lacks."""
    lacking = {
        "names": {},
        "knowledge": "",
        "scored": "the global model",
        "tuned": [],
        "private": "",
        "scores": stored_scores(None),
    }
    cells = [lacking | entry for entry in manifest["cells"]]
    return {"case_keys": []} | manifest | {"cells": cells}


def stored_scores(text: str | None) -> str:
    """The description of a run's scores. A run that stored none is one of classification."""
    return text or CLASSIFICATION.as_text()


def upgraded_totals(
    totals: dict[str, float],
    scores: Iterable[str],
    series: Series,
    total_of: Callable[[str, dict[int, float]], float],
) -> dict[str, float]:
    """A finished run's `summary/` metrics by today's rules, by which `total_of` sums up a score.

    Earlier releases summed up fewer scores, and counted a skipped round's updates as rejected.
    """
    if not totals:
        return {}
    found = totals | {name: total_of(name, series(name)) for name in scores if name not in totals}
    if found.get("skipped_rounds") and "honest_rejected" in found:
        judged = [round for round, is_skipped in series("skipped").items() if not is_skipped]
        for side in ("attackers", "honest"):
            present, accepted = series(f"{side}/present"), series(f"{side}/accepted")
            rounds = [round for round in judged if round in accepted]
            found.pop(f"{side}_rejected", None)
            if count := sum(present[round] for round in rounds):
                found[f"{side}_rejected"] = 1 - sum(accepted[round] for round in rounds) / count
    return found


def final_weights(artifacts: Collection[str], download: Callable[[str], Path]) -> bytes | None:
    """The weights of a run that has no `model.safetensors`, if it kept a model at all."""
    if STATE_DICT in artifacts:
        return download(STATE_DICT).read_bytes()
    return _weights_in(download(EXPORTED)) if EXPORTED in artifacts else None


def why_not_resumed(params: Mapping[str, str], revision: int) -> str | None:
    """Why an unfinished run with these params cannot go on under this revision, if it cannot."""
    stored = params.get(REVISION, EARLIER)
    if not params or int(stored) >= revision:  # a run without params has not begun a round
        return None
    return (
        f"an earlier flray began it (revision {stored}), whose defaults and rounds differ from "
        "this one's"
    )


def recover_database(path: Path) -> None:
    """Brings back the tables of a home whose path has a `%` or a `?` in it.

    Earlier releases did not escape those, so MLflow wrote to another file, and only the metrics
    that flray inserts itself came to this one. That file is copied here, once.
    """
    stray = Path(unquote(str(path).partition("?")[0]))
    if stray == path or not (path.is_file() and stray.is_file()):
        return
    query = "SELECT 1 FROM experiments WHERE instr(artifact_location, ?) = 1"
    with suppress(sqlite3.DatabaseError), _opened(path) as own:  # the stray one may be any file
        has_tables = own.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchall()
        if has_tables and own.execute("SELECT 1 FROM runs LIMIT 1").fetchall():
            return
        with _opened(stray) as theirs, _opened("") as whole:
            if theirs.execute(query, [(path.parent / "artifacts").as_uri()]).fetchall():
                theirs.backup(whole)
                if has_tables:
                    whole.execute("ATTACH ? AS own", [str(path)])
                    whole.execute("INSERT OR IGNORE INTO metrics SELECT * FROM own.metrics")
                    whole.commit()
                whole.backup(own)


def note_on(settings: list[Mapping[str, str]]) -> tuple[str, ...]:
    """The note that a report needs if any of its runs, given by their settings, are earlier."""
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


def _weights_in(exported: Path) -> bytes:
    """Reads the tensors out of torch's archive by hand, since torch would unpickle parts of it."""
    weights = {}
    with zipfile.ZipFile(exported) as archive:
        index = next(n for n in archive.namelist() if n.endswith("/model_weights_config.json"))
        for name, entry in json.loads(archive.read(index))["config"].items():
            meta = entry["tensor_meta"]
            if meta and meta["dtype"] == EXPORTED_FLOAT32 and not entry["use_pickle"]:
                # flray made each tensor contiguous, and gave it a memory of its own.
                content = archive.read(f"{index.rpartition('/')[0]}/{entry['path_name']}")
                shape = [size["as_int"] for size in meta["sizes"]]
                weights[name] = np.frombuffer(content, np.float32).reshape(shape)
    return safetensors.numpy.save(weights)


def _opened(path: Path | str) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, LOCK_SECONDS))
