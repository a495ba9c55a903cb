"""What was released keeps working. The files beside this one are added to; only a default that
CHANGELOG.md lists may change in surface.txt.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from mlflow.entities import Metric, Param

from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.report.files import write_report
from flray.state import checkpoint
from flray.tracking import schema
from flray.tracking.history import newest_grid
from flray.tracking.spool import Spool
from flray.tracking.tracker import Tracker
from tests.end_to_end.support import store_of
from tests.local import simulation_of
from tests.promises.surface import surface

HERE = Path(__file__).parent
every_format = pytest.mark.parametrize(
    "stored", sorted(HERE.glob("format-*")), ids=lambda p: p.name
)


def read_json(path):
    return json.loads(path.read_text())


def test_the_public_surface_is_the_promised_one():
    promised, present = set((HERE / "surface.txt").read_text().splitlines()), surface()
    assert not promised - present, "a promise is broken"
    assert not present - promised, "add the new names to surface.txt"


@every_format
def test_a_stored_resolved_config_keeps_every_value(stored):
    written = yaml.safe_load((stored / "config.yaml").read_text())
    read = prepare(load_job(stored / "config.yaml")).cells[0].config.model_dump(mode="json")
    written["clients"]["malicious"] = 0.222  # the two of nine that did attack
    for key in written.keys() - {"format", "name"}:
        is_section = isinstance(written[key], dict)
        assert (
            written[key].items() <= read[key].items() if is_section else written[key] == read[key]
        )


@every_format
def test_a_stored_checkpoint_resumes_to_the_stored_result(stored, tmp_path):
    (cell,) = prepare(load_job(stored / "config.yaml")).cells
    spool = Spool(shutil.copytree(stored / "spool", tmp_path / "spool"))
    content = spool.rewind()
    state = checkpoint.loads(content)
    assert spool.round == state["round"] == 2
    assert state["defense"]["credit"]
    assert state["clients"]
    setup = Setup.of(cell.config, cell.dataset)
    losses = [each.record["metrics"]["loss"] for each in simulation_of(setup).run(content)]
    logged = read_json(stored / "runs.json")["cell"]["metrics"]["loss"]
    assert losses == pytest.approx([logged["3"], logged["4"]], rel=1e-4)


@every_format
def test_a_stored_run_gives_its_report_and_its_result(stored, tmp_path):
    store, runs = store_of(), read_json(stored / "runs.json")
    experiment = store.experiment("promise").experiment_id
    for run in runs.values():
        run_id = store.client.create_run(experiment, tags=run["tags"]).info.run_id
        series = run["metrics"].items()
        points = [Metric(key, v, 0, int(step)) for key, each in series for step, v in each.items()]
        store.client.log_batch(run_id, points, [Param(*param) for param in run["params"].items()])
        store.client.set_terminated(run_id)
        if schema.GRID_ID in run["tags"]:
            store.client.log_artifact(run_id, stored / schema.MANIFEST)
    accuracy = runs["cell"]["metrics"]["accuracy"]["4"]

    history = newest_grid(store, "promise")
    assert [(run.status, run.summary["accuracy"]) for run in history.runs] == [
        ("finished", accuracy)
    ]
    assert "ppbrfl" in write_report(history, tmp_path).read_text()

    # Under today's identity, which a raised revision changes on purpose.
    grid = prepare(load_job(stored / "job.yaml"))
    store.client.set_tag(run_id, schema.CELL_ID, grid.cells[0].id)
    with Tracker(store, grid, fresh=False, on_abort=lambda: None) as tracker:
        (result,) = tracker.finish()
    assert (result.metrics["accuracy"], len(result.round_seconds)) == (accuracy, 4)
    assert result.model_sha256 == runs["cell"]["tags"][schema.MODEL_SHA256]
