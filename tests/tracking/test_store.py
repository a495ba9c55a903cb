import sqlite3
from contextlib import closing

import pytest
from mlflow.exceptions import MlflowException

from flray.tracking import points
from flray.tracking.store import open_store, quiet_mlflow


def test_a_database_error_is_raised_and_not_also_printed(tmp_path, capfd):
    with quiet_mlflow():
        store = open_store(tmp_path)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.execute("DROP TABLE experiment_tags")
    with pytest.raises(MlflowException, match="no such table"):
        store.experiment("any")
    assert "Traceback" not in capfd.readouterr().err


def test_inserted_points_read_back_as_those_that_mlflow_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(points, "POINTS_AN_INSERT", 12)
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
    assert list(points.send_rounds(store, ours, records[:7]))[-1] == 7
    assert list(points.send_rounds(store, ours, records[3:]))[-1] == 20
    for record in records:
        logged = points.points_of(record["metrics"], record["time"], record["round"])
        points.log_points(store, theirs, logged)

    def read(run_id):
        latest = dict(sorted(store.client.get_run(run_id).data.metrics.items()))
        histories = (store.client.get_metric_history(run_id, key) for key in latest)
        return repr(
            (latest, [sorted((p.step, p.timestamp, p.value) for p in h) for h in histories])
        )

    assert read(ours) == read(theirs)
