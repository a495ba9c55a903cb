import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from unittest.mock import patch

import pytest
from mlflow.exceptions import MlflowException

from flray.tracking import points
from flray.tracking.description import versions
from flray.tracking.store import open_store, quiet_mlflow
from tests.tracking.tracked import released_home


def test_a_database_error_is_raised_and_not_also_printed(tmp_path, capfd):
    with quiet_mlflow():
        store = open_store(tmp_path)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.execute("DROP TABLE experiment_tags")
    with pytest.raises(MlflowException, match="no such table"):
        store.experiment("any")
    assert "Traceback" not in capfd.readouterr().err


def test_what_is_inserted_reads_back_as_what_mlflow_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(points, "POINTS_A_TRANSACTION", 12)
    monkeypatch.setattr(points, "ROWS_A_STATEMENT", 5)
    values = [0.5, float("nan"), float("inf"), -2.0]
    records = [
        {"round": n, "time": 1e9 + n, "metrics": {"seconds/round": 1.0, "loss": values[n % 4]}}
        for n in range(1, 21)
    ]
    for n in (2, 4):
        records[n]["metrics"]["accuracy"] = n / 10
    with quiet_mlflow():
        store = open_store(tmp_path)
    ours, theirs = (store.client.create_run("0").info.run_id for _ in range(2))

    def write(run_id):
        points.log_batch(store, run_id, params={"a.b": "é"}, tags={"t": "1", "u": "'"})
        assert list(points.send_rounds(store, run_id, records[:7]))[-1] == 7
        assert list(points.send_rounds(store, run_id, records[3:]))[-1] == 20
        list(points.send_rounds(store, run_id, records[:2]))
        points.log_batch(store, run_id, tags={"t": "2"}, status="FAILED")

    with patch.object(store.client, "log_batch", side_effect=AssertionError):
        write(ours)
    with patch.object(type(store), "is_embedded", False):
        write(theirs)

    def read(run_id):
        run = store.client.get_run(run_id)
        latest = dict(sorted(run.data.metrics.items()))
        histories = (store.client.get_metric_history(run_id, key) for key in latest)
        curves = [sorted((p.step, p.timestamp, p.value) for p in h) for h in histories]
        ending = run.info.status, run.info.end_time >= run.info.start_time
        return repr(
            (latest, curves, run.data.params, run.data.tags["t"], run.data.tags["u"], ending)
        )

    assert read(ours) == read(theirs)
    store.client.delete_run(ours)
    with pytest.raises(MlflowException, match="active"):
        points.log_batch(store, ours, tags={"t": "3"})


def test_the_tables_read_as_mlflow_reads_them(tmp_path):
    with quiet_mlflow():
        store = open_store(released_home(tmp_path))
    first, second, *_ = (run.info.run_id for run in store.runs("1"))
    for value, moment, step in [(0.1, 9, 1), (0.3, 5, 1), (float("nan"), 9, 2), (1 / 3, 1, 0)]:
        store.client.log_metric(first, "odd", value, moment, step)
    store.client.delete_run(second)

    def read(runs):
        parts = ((run.info.run_id, run.info.status, run.data) for run in runs)
        return repr(
            [
                (id, status, [sorted(each.items()) for each in (d.tags, d.params, d.metrics)])
                for id, status, d in parts
            ]
        )

    for stage in ("active", "deleted"):
        assert read(store.every_run("1", stage)) == read(store.runs("1", stage))
    for metric in store.latest_metrics(first):
        history = {p.step: p.value for p in store.client.get_metric_history(first, metric)}
        assert repr(store.series(first, metric)) == repr(dict(sorted(history.items())))


def test_reading_results_imports_neither_mlflow_nor_torch(tmp_path):
    program = "import flray, sys; cells = len(flray.load('released'))\n"
    program += "print(cells, {'mlflow', 'torch'} & {*sys.modules})"
    env = os.environ | {"FLRAY_HOME": str(released_home(tmp_path))}
    assert subprocess.check_output([sys.executable, "-c", program], env=env) == b"3 set()\n"


def test_a_run_records_the_libraries_that_may_change_its_result():
    for library in ("optuna", "transformers", "peft", "dp-accounting"):
        assert versions()[f"version.{library}"] == version(library)
