"""Reports of real cells, read back from MLflow."""

import pytest

import flray
from flray.report.conditions import conditions
from flray.report.layout import arrange
from flray.report.progress import by_cost
from flray.tracking.history import newest_grid
from flray.tracking.store import open_store, quiet_mlflow
from tests.tracking.tracked import grid_of, track, without_pictures

CASES = [
    {"as": "personal", "algorithm": "fedper"},
    {"as": "buffered", "protocol": {"name": "buffered", "size": 3, "concurrency": 6}},
    {"as": "gossip", "protocol": {"name": "gossip", "graph": "ring"}},
]


@pytest.mark.slow
def test_a_cell_has_one_summary_and_the_report_says_how_it_ran(tmp_path, monkeypatch):
    without_pictures(monkeypatch)
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path))
    values = {
        "attack": "sign_flip",
        "clients": {"count": 6, "attackers": 1},
        "grid": {"case": CASES},
    }
    with quiet_mlflow():
        store = open_store(tmp_path)
        (_, fresh), (_, reused) = (track(store, grid_of("kinds", **values)) for _ in range(2))
        history, loaded = newest_grid(store, "kinds"), flray.load("kinds")
    for same in (reused, loaded, history.runs):
        assert [each.summary for each in same] == [each.summary for each in fresh]
    assert all(each.summary["seconds_defense"] and "accuracy" in each.summary for each in fresh)

    told = conditions(history)
    assert (told["Clients"], told["Attackers"]) == ("6 or 6 (3 a round)", "1 (16.7%)")
    assert "buffered (size 3, concurrency 6" in told["Protocol"] and "ring" in told["Protocol"]
    assert told["Scored"] == (
        "each honest client's own model, the global model or the mean over the honest nodes' own "
        "models"
    )

    by_time, by_bytes = by_cost(arrange(history))
    assert by_time.lines[0].points[-1].x == fresh[1].metrics["simulated_seconds"]
    sent = [line.points[-1].x * 1e6 for line in by_bytes.lines]
    assert sent == pytest.approx([each.summary["bytes_up"] for each in fresh])
