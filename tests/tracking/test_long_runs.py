"""A cell of many rounds, of which MLflow's database gets a sample."""

import csv

import pytest

import flray
from flray.tracking import long_runs, schema
from flray.tracking.store import open_store, quiet_mlflow
from tests.tracking.tracked import grid_of, released_home, track

CELL = {
    "rounds": 23,
    "evaluation": {"every": 7},
    "clients": {"count": 6, "malicious": 0.2},
    "attack": {"name": "ipm", "epsilon": 1, "start": 3, "stop": 4},
    "tracking": {"save_pictures": False},
}


@pytest.mark.parametrize(("rounds", "every"), [(5000, 1), (5001, 10), (50_000, 50), (50_001, 100)])
def test_only_a_long_cell_is_sampled(rounds, every):
    assert long_runs.sample_every(rounds) == every


def test_a_long_cell_reads_back_as_if_every_round_had_been_logged(tmp_path, monkeypatch):
    monkeypatch.setenv("FLRAY_HOME", str(released_home(tmp_path)))
    monkeypatch.setattr("flray.tracking.tracker.log_report", lambda *_: None)
    with quiet_mlflow():
        store = open_store(tmp_path)
        _, (whole,) = track(store, grid_of("whole", **CELL))
        for name, value in {
            "MOST_LOGGED_WHOLE": 20,
            "MOST_SAMPLES": 3,
            "ROUNDS_AT_ONCE": 2,
        }.items():
            monkeypatch.setattr(long_runs, name, value)
        _, (long,) = track(store, grid_of("long", **CELL))

    def steps(metric):
        return sorted(each.step for each in store.client.get_metric_history(long.run_id, metric))

    assert (steps("accuracy"), steps("bytes/up")) == ([7, 14, 21, 23], [1, 10, 20, 23])
    assert steps("attackers/norm")[-1] == max(store.series(whole.run_id, "attackers/norm"))
    rows = csv.DictReader(store.read(long.run_id, "clients.csv").decode().splitlines())
    assert {row["round"] for row in rows} == {"1", "10", "20", "23"}

    def untimed(name):
        (result,) = results = flray.load(name)
        curves, latest = results.curves(), store.latest_metrics(result.run_id)
        return (
            curves[~curves.metric.str.contains("seconds")].to_dict("records"),
            {name: value for name, value in latest.items() if "seconds" not in name},
            result.flags,
        )

    assert untimed("long") == untimed("whole")
    assert flray.load("long")[0].round_seconds == long.round_seconds
    assert schema.EVERY_ROUND not in store.artifacts(whole.run_id)
