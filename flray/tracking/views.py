"""The chart views that flray saves with each experiment, and the links that open them."""

import json
import sys
import time
from collections.abc import Iterable
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from flray.tasks.scores import CLASSIFICATION
from flray.tracking import login, schema
from flray.tracking.addresses import without_password
from flray.tracking.store import Store

if TYPE_CHECKING:
    from mlflow.entities import Experiment

KEY, SEEDS_KEY = KEYS = ("flray", "flray-seeds")
PREFIX = "mlflow.sharedViewState."
TAG = PREFIX + KEY
WATCH = "Watch it in MLflow"
"""Begins the line by which `flray submit` knows that its job has started well."""
SIDEBAR = {"workflowType": "machine_learning"}
MOST_FOLDED, LONGEST_FOLDED = 40, 80  # a tag holds 20,000 characters, escapes included
LINE_CHART = {
    "type": "LINE",
    "xAxisKey": "step",
    "scaleType": "linear",
    "xAxisScaleType": "linear",
    "lineSmoothness": 0,
    "isGenerated": False,
    "deleted": False,
}


def link(base_url: str, experiment_id: str, key: str = KEY) -> str:
    """The address of an experiment's learning curves. It holds no password."""
    query = urlencode({"viewStateShareKey": key, "compareRunsMode": "CHART"} | SIDEBAR)
    return f"{without_password(base_url).rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def logged_link(base_url: str, experiment_id: str) -> str:
    """On a terminal it logs the browser in. A log that others may read gets no secret."""
    plain = link(base_url, experiment_id)
    return login.with_secret(plain) if sys.stderr.isatty() else plain


def run_link(experiment_id: str, run_id: str, tab: str) -> str:
    """From any page of the same MLflow."""
    return f"#/experiments/{experiment_id}/runs/{run_id}/{tab}?{urlencode(SIDEBAR)}"


def install(
    store: Store,
    experiment: "Experiment",
    parent_id: str | None = None,
    lines: Iterable[str] = (),
    headlines: Iterable[str] = (CLASSIFICATION.headline.name,),
) -> None:
    """Save the views, narrowed to one grid if `parent_id` names it. Otherwise saved ones stay.

    The groups of these `lines` start folded, so that the list of runs reads as a legend.
    """
    if parent_id is None and TAG in experiment.tags:
        return
    means = json.loads((files("flray") / "dashboards" / "mlflow.json").read_text())
    scores = list(dict.fromkeys(headlines))
    charts = [{"metricSectionId": "headline", "metricKey": name} for name in scores]
    charts += means["compareRunCharts"]
    means["compareRunCharts"] = [LINE_CHART | {"uuid": each["metricKey"]} | each for each in charts]
    means["selectedColumns"] += [f"metrics.`{schema.SUMMARY}{name}`" for name in scores]
    if parent_id:
        # Or runs of an earlier grid, with the same labels but other settings, would be averaged in.
        means["searchFilter"] += f" and tags.`{schema.PARENT}` = '{parent_id}'"
    first, *others = means["compareRunSections"]
    seeds = means | {"useGroupedValuesInCharts": False, "runsHiddenMode": "SHOW_ALL"}
    seeds["compareRunSections"] = [first | {"name": "Each seed, in its setting's colour"}, *others]
    folded = sorted({line for line in lines if len(line) <= LONGEST_FOLDED})[:MOST_FOLDED]
    means["groupsExpanded"] = {group_id(line): False for line in folded}
    _save(store, experiment, KEY, "Means", means)
    _save(store, experiment, SEEDS_KEY, "Each seed", seeds)


def group_id(line: str) -> str:
    return f"tag.{schema.LINE}.{line}"


def _save(store: Store, experiment: "Experiment", key: str, name: str, state: Any) -> None:
    view = {"name": name, "createdAt": int(time.time() * 1000), "state": _json(state)}
    store.client.set_experiment_tag(experiment.experiment_id, PREFIX + key, _json(view))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
