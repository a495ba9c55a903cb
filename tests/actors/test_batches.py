from flray.actors import cell_runner
from flray.simulation.loop import Progress


def test_short_rounds_travel_together_and_a_checkpoint_never_waits(monkeypatch):
    monkeypatch.setattr(cell_runner, "REPORT_SECONDS", 1e9)
    rounds = (Progress({"round": n}, b"state" if n in (1, 4, 6) else None) for n in range(1, 7))
    batches = [[each.record["round"] for each in batch] for batch in cell_runner.in_batches(rounds)]
    assert batches == [[1], [2, 3, 4], [5, 6]]
