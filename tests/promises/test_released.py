"""A store that the release wrote, with weaker defaults, and the release's own examples.

`store-b514fda` is the home after `flray run` of its two jobs, with its database as SQL and without
the pictures, tables and exported models. The `-results.json` are what those commands printed.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import flray
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.report.files import write_report
from flray.tracking.history import read_experiments
from flray.tracking.store import quiet_mlflow
from flray.tracking.stored_models import weights_of_run
from tests.end_to_end.support import store_of
from tests.tracking.tracked import track

RELEASE = "b514fda"
ROOT = Path(__file__).parents[2]
SAMPLE = Path(__file__).with_name(f"store-{RELEASE}")
PRINTED = {
    job: json.loads((SAMPLE / f"{job}-results.json").read_text()) for job in ("job", "private")
}
EVERY_RESULT = [*PRINTED["job"], *PRINTED["private"]]


@pytest.fixture
def home(tmp_path, monkeypatch):
    shutil.copytree(SAMPLE / "artifacts", tmp_path / "artifacts")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript((SAMPLE / "mlflow.sql").read_text().replace("{HOME}", str(tmp_path)))
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path))
    monkeypatch.setattr("flray.tracking.upload.write_artifacts", lambda *_: None)
    monkeypatch.setattr("flray.tracking.tracker.log_report", lambda *_: None)
    with quiet_mlflow():
        yield tmp_path


def test_its_runs_load_and_report_as_what_they_were(home):
    loaded = [*flray.load("released"), *flray.load("released-private")]
    for result, printed in zip(loaded, EVERY_RESULT, strict=True):
        assert (result.run_id, result.cell) == (printed["run_id"], printed["cell"])
        assert result.metrics == printed["metrics"]
    assert [result.flags for result in loaded] == [[], [], [], ["epsilon_simulated"]]
    history = read_experiments(store_of(home), ["released"], every_grid=False)
    assert "3 of its cells ran on an earlier flray" in write_report(history, home / "r").read_text()
    settings = history.runs[1].settings
    had = ("attack.bound", "defense.trust_counts", "training.lr", "clients.malicious")
    assert [settings[key] for key in had] == ["greatest", "true", "0.01", "0.333"]


def test_its_runs_are_neither_reused_nor_averaged_with_todays(home):
    store, old = store_of(home), {each["run_id"] for each in PRINTED["job"]}
    _, results = track(store, prepare(load_job(SAMPLE / "job.yaml", ["grid.seed=[0, 1]"])))
    assert old.isdisjoint(result.run_id for result in results)
    kinds = {}
    for run in (history := read_experiments(store, ["released"], every_grid=True)).runs:
        kinds.setdefault(run.kind, set()).add(run.run_id)
    assert (
        sorted((len(ids), ids <= old) for ids in kinds.values())
        == [(1, True)] * 3 + [(2, False)] * 3
    )
    write_report(history, home / "merged")


@pytest.mark.parametrize("printed", EVERY_RESULT, ids=lambda each: str(each["cell"]))
def test_a_runs_config_still_gives_its_model(printed):
    config = SAMPLE / "artifacts" / printed["run_id"] / "artifacts" / "config.yaml"
    (result,) = flray.run(config, debug=True)
    assert result.metrics == pytest.approx(printed["metrics"], rel=1e-4)


def test_a_run_serves_as_init(home):
    run_id = PRINTED["job"][0]["run_id"]
    job = load_job(SAMPLE / "job.yaml", [f"init.run={run_id}", "attack=none"])
    first = np.frombuffer(prepare(job, weights_of_run).cells[0].config.init.weights, np.float32)
    stored = safetensors.numpy.load_file(
        home / "artifacts" / run_id / "artifacts/model.safetensors"
    )
    assert sorted(first) == sorted(np.concatenate([each.ravel() for each in stored.values()]))


@pytest.mark.slow
@pytest.mark.parametrize("example", ["my_attack", "my_defense", "my_model"])
def test_a_released_example_runs_unedited(tmp_path, example):
    archive = subprocess.run(["git", "archive", RELEASE, "examples"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy's history lacks {RELEASE}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    config = tmp_path / "examples" / f"{example}.yaml"
    command = [sys.executable, "-m", "flray", "run", config, "--json", "seed=0"]
    results = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ROOT}))
    assert {result["status"] for result in results} == {"finished"}
    assert results[0]["metrics"]["accuracy"] > 0.85
