"""Makes a report's record of one cell, from its entry in a grid's manifest and its stored run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flray import migrations
from flray.labels import value_label
from flray.report.records import CellRecord
from flray.tasks.scores import Scorecard
from flray.tracking import schema, settings
from flray.tracking.findings import doubts_in
from flray.tracking.summary import totals_in


def record_of(experiment: str, entry: dict[str, Any], stored: Any) -> CellRecord:
    planned = CellRecord(
        labels={axis: value_label(value) for axis, value in entry["cell"].items()},
        names=entry["names"],
        experiment=experiment,
        **{k: entry[k] for k in ("id", "cell", "attack", "defense", "seed", "rounds", "goals")},
        scorecard=Scorecard.from_text(entry["scores"]),
        knowledge=entry["knowledge"],
        scored=entry["scored"],
        tuned=tuple(entry["tuned"]),
        private=entry["private"],
    )
    if not stored:
        return planned
    tags, metrics = stored.data.tags, stored.data.metrics
    params = stored.data.params
    cell = migrations.upgraded_cell(planned.cell, params)
    return replace(
        planned,
        run_id=stored.info.run_id,
        status=tags.get(schema.STATUS, planned.status),
        reason=tags.get(schema.REASON, ""),
        finding=tags.get(schema.FINDING, ""),
        doubts=doubts_in(tags),
        flags=(*flags_in(tags), *migrations.upgraded_flags(params, metrics)),
        cell=cell,
        labels={axis: value_label(value) for axis, value in cell.items()},
        model_sha256=tags.get(schema.MODEL_SHA256),
        metrics={name: value for name, value in metrics.items() if name in planned.scorecard},
        summary=totals_in(metrics),
        settings=settings.of_run(stored),
    )


def flags_in(tags: Mapping[str, str]) -> list[str]:
    return list(filter(None, tags.get(schema.FLAGS, "").split(", ")))


def entry_of_orphan(run: Any) -> dict[str, Any]:
    """The entry of a run whose grid's manifest is gone."""
    params = run.data.params
    seed, is_targeted = int(params["seed"]), "success_rate" in run.data.metrics
    window = {
        k: int(v) for k in ("start", "stop") if (v := params.get(f"attack.{k}", "")).isdigit()
    }
    return {
        "id": run.data.tags[schema.CELL_ID],
        "cell": {"seed": seed},
        **{role: params[role] for role in ("attack", "defense")},
        "seed": seed,
        "rounds": int(params["rounds"]),
        "scores": migrations.stored_scores(run.data.tags.get(schema.SCORES)),
        **{"names": {}, "knowledge": "", "scored": "", "tuned": [], "private": ""},
        "goals": {"success_rate": {"name": params["attack"], **window}} if is_targeted else {},
    }
