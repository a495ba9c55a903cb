"""Reads the pictures of gossiping cells back, for a report."""

from flray.report.records import MOST_GRAPHS, CellRecord
from flray.tasks.scores import CONSENSUS_ERROR
from flray.tracking.store import Store

GRAPH = "graph.png"


def stored_graphs(store: Store, runs: list[CellRecord]) -> tuple[tuple[CellRecord, bytes], ...]:
    """Of each pairing's first seed that has finished. Those under attack come first."""
    firsts: dict[tuple[str, ...], CellRecord] = {}
    for run in runs:
        if run.status == "finished" and CONSENSUS_ERROR.name in run.metrics:
            firsts.setdefault(run.kind, run)
    chosen = sorted(firsts.values(), key=lambda run: run.attack == "none")[:MOST_GRAPHS]
    drawn = (run for run in chosen if run.run_id and GRAPH in store.artifacts(run.run_id))
    return tuple((run, store.read(str(run.run_id), GRAPH)) for run in drawn)
