"""Times what storing a cell of many rounds costs, beside what computing its rounds does.

A hundred real rounds are repeated through the spool, the upload, the store and the report. The
times are this process's CPU seconds. Run it as `python -m benchmarks.long_cell`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import flray.report.files  # noqa: F401  # so that its import is not timed
from flray.cell.setup import Setup
from flray.state import checkpoint
from flray.tracking.store import open_store, quiet_mlflow
from tests.local import simulation_of
from tests.tracking.tracked import grid_of, released_home, tracker_of

REAL, AT_ONCE = 100, 1000
CELL = {
    "clients": {"count": 12, "malicious": 0.2},
    "attack": "sign_flip",
    "defense": "krum",
    "evaluation": {"every": REAL},
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.long_cell", description=__doc__)
    parser.add_argument("--thousands", type=int, default=50, help="of rounds")
    rounds = parser.parse_args().thousands * AT_ONCE
    (short,) = grid_of("short", rounds=REAL, **CELL).cells
    for _ in range(2):  # the first compiles the kernels
        simulation = simulation_of(Setup.of(short.config, short.dataset))
        start = time.process_time()
        steps = list(simulation.run())
        computing = (time.process_time() - start) * rounds / REAL
    final, state = steps[-1].record.pop("final"), checkpoint.loads(steps[-1].checkpoint)
    grid = grid_of("long", rounds=rounds, **CELL)
    with tempfile.TemporaryDirectory() as home, quiet_mlflow():
        store = open_store(released_home(Path(home)))
        before, start = store.file.stat().st_size, time.process_time()
        with tracker_of(store, grid) as tracker:
            upload = tracker.claim(grid.cells[0])
            upload.spool.rewind()
            for done in range(0, rounds, AT_ONCE):
                some = range(done, done + AT_ONCE)
                records = [steps[n % REAL].record | {"round": n + 1} for n in some]
                records[-1] |= {"final": final} if some.stop == rounds else {}
                upload.commit(records, checkpoint.dumps(state | {"round": some.stop}))
            upload.end("finished")
            tracker.finish()
        storing, grown = time.process_time() - start, store.file.stat().st_size - before
    print(
        f"{rounds:,} rounds: {storing:.1f} s to store, which is {storing / computing:.0%} of the "
        f"{computing:.0f} s to compute them. The database grew by {grown / 1e6:.0f} MB."
    )


if __name__ == "__main__":
    main()
