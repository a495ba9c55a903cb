"""The chart views that flray saves for each grid, and the links that open them."""

import json
import logging
import platform
import re
import shlex
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from flray.tracking import login, schema
from flray.tracking.addresses import is_server, without_password
from flray.tracking.grids import StoredGrid
from flray.tracking.lines import LegendEntry, group_id
from flray.tracking.store import Store

log = logging.getLogger(__name__)

NEWEST, SEEDS = "flray", "-seeds"
"""The key of the newest grid's means, and the ending of a key for the view of each seed."""
PREFIX = "mlflow.sharedViewState."
WATCH = "Watch it in MLflow"
"""Begins the line by which `flray submit` knows that its job has started well."""
SERVED_AT = "mlflow.url"
"""The file under FLRAY_HOME with the address of flray's own server, while that is up."""
USUAL_ADDRESS = f"http://{login.LOOPBACK}:5000"
SIDEBAR = {"workflowType": "machine_learning"}
MOST_SHOWN, MOST_LISTED = 20, 8  # lines on a chart, and grids in the experiment's description
ENTRY = re.compile(r"^\*\*Grid (\d+)\*\*: \[means\]\(.*\)$\n*", re.MULTILINE)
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


def key_of(parent_id: str) -> str:
    return f"{NEWEST}-{parent_id}"


def link(base_url: str, experiment_id: str, key: str = NEWEST) -> str:
    """The address of a grid's learning curves. It holds no password."""
    query = urlencode({"viewStateShareKey": key, "compareRunsMode": "CHART"} | SIDEBAR)
    return f"{without_password(base_url).rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def logged_link(base_url: str, experiment_id: str, key: str = NEWEST) -> str:
    """On a terminal it logs the browser in. A log that others may read gets no secret."""
    plain = link(base_url, experiment_id, key)
    return login.with_secret(plain) if sys.stderr.isatty() else plain


def run_link(experiment_id: str, run_id: str, tab: str) -> str:
    """From any page of the same MLflow."""
    return f"#/experiments/{experiment_id}/runs/{run_id}/{tab}?{urlencode(SIDEBAR)}"


def links_of(experiment_id: str, parent_id: str) -> tuple[str, str, str]:
    """To a grid's means, its seeds and its report, from any page of the same MLflow."""
    keys = (key_of(parent_id) + ending for ending in ("", SEEDS))
    means, seeds = (link("", experiment_id, key).lstrip("/") for key in keys)
    return means, seeds, run_link(experiment_id, parent_id, f"artifacts/{schema.REPORT_PAGE}")


def announce(store: Store, experiment: Any, grid: StoredGrid) -> None:
    """Tells the user which grid this is, and where its charts are."""
    if grid.number > 1:
        command = f"flray report {shlex.quote(experiment.name)} --grid {grid.number}"
        log.info("This is grid %d of its experiment, as in `%s`.", grid.number, command)
    view = experiment.experiment_id, key_of(grid.run_id)
    if address := _address_of_server(store):
        log.info("%s: %s", WATCH, logged_link(address, *view))
    else:
        page = link(USUAL_ADDRESS, *view)
        log.info("%s, once `flray ui` runs on %s: %s", WATCH, platform.node(), page)


def _address_of_server(store: Store) -> str | None:
    if is_server(store.uri):
        return store.uri
    with suppress(OSError):
        return (store.home / SERVED_AT).read_text()
    return None


def install(
    store: Store,
    experiment_id: str,
    grid: StoredGrid,
    lines: Iterable[LegendEntry],
    headlines: Iterable[str],
) -> None:
    """Saves the grid's two views, under its own keys and as the experiment's newest."""
    means, seeds = map(_json, _states(grid, sorted(set(lines)), list(dict.fromkeys(headlines))))
    # MLflow's menu lists a view that has a name, and opens it as a table, whatever was saved. So
    # only one has a name, which promises no charts. The others are opened by links.
    name = f"Grid {grid.number} by setting"
    listed = _json({"name": name, "createdAt": int(time.time() * 1000), "state": means})
    own = key_of(grid.run_id)
    saved = {own: means, own + SEEDS: seeds, NEWEST: listed, NEWEST + SEEDS: seeds}
    tags = {PREFIX + key: view for key, view in saved.items()}
    with store.alone():
        note = store.client.get_experiment(experiment_id).tags.get(schema.NOTE, "")
        tags[schema.NOTE] = _with_entry(note, experiment_id, grid)
        for name, value in tags.items():
            store.client.set_experiment_tag(experiment_id, name, value)


def _with_entry(note: str, experiment_id: str, grid: StoredGrid) -> str:
    """The text above the experiment's charts: what the user wrote, then links to the last grids."""
    means, seeds, report = links_of(experiment_id, grid.run_id)
    own = f"**Grid {grid.number}**: [means]({means}) · [each seed]({seeds}) · [report]({report})"
    others = [each[0].strip() for each in ENTRY.finditer(note) if int(each[1]) != grid.number]
    return "\n\n".join([ENTRY.sub("", note).strip(), own, *others[: MOST_LISTED - 1]]).strip()


def _states(grid: StoredGrid, lines: list[LegendEntry], scores: list[str]) -> tuple[Any, Any]:
    tag = schema.member_tag(grid.run_id)
    view = json.loads((files("flray") / "dashboards" / "mlflow.json").read_text())
    charts = [{"metricSectionId": "headline", "metricKey": name} for name in scores]
    charts += view["compareRunCharts"]
    view["compareRunCharts"] = [LINE_CHART | {"uuid": each["metricKey"]} | each for each in charts]
    view["selectedColumns"] += [f"metrics.`{schema.SUMMARY}{name}`" for name in scores]
    # A run without a round would be in every legend, and on no chart.
    view["searchFilter"] = f"tags.`{tag}` != '' and metrics.`{schema.ROUND_SECONDS}` >= 0"
    view["orderByKey"] = f"tags.`{tag}`"
    view["groupBy"]["groupByKeys"] = [{"mode": "tag", "groupByData": tag}]
    headline, attack, *others = view["compareRunSections"]
    if 0 < (targeted := sum(line.has_goal for line in lines)) < len(lines):
        which = f"lines 1 to {targeted}" if targeted > 1 else "line 1"
        attack["name"] = f"Success ({which}) and detection"

    def titled(title: str) -> dict[str, Any]:
        first = headline | {"name": f"Grid {grid.number}: {title}"}
        return view | {"compareRunSections": [first, attack, *others]}

    is_cut = len(lines) > MOST_SHOWN
    means = titled(f"{MOST_SHOWN} of {len(lines)} means" if is_cut else "mean and range over seeds")
    # The groups start folded, so that the list of runs reads as a legend.
    folded = [line for line in lines if len(line.name) <= LONGEST_FOLDED][:MOST_FOLDED]
    means["groupsExpanded"] = {group_id(tag, line.group_name(tag)): False for line in folded}
    means["runsHiddenMode"] = f"FIRST_{MOST_SHOWN}_RUNS"
    seeds = titled("each seed") | {"useGroupedValuesInCharts": False}
    return means, seeds


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
