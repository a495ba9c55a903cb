"""Keeps a cell of very many rounds cheap to store.

A point in MLflow's database takes about 10 microseconds and 270 bytes, and its charts draw a few
hundred. So it gets every evaluation, and the other metrics of a sample of the rounds. One file
among the run's artifacts has them all, and flray reads a finished run's curves from that.
"""

from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import count, islice
from math import isfinite, nan
from pathlib import Path
from typing import Any

from flray.tasks.scores import Scorecard

TIME = "unix time"  # no metric's name has a space
MOST_LOGGED_WHOLE = 5000  # rounds
MOST_SAMPLES = 1000
ROUNDS_AT_ONCE = 2000


def sample_every(rounds: int) -> int:
    """How far apart the rounds are that are logged whole."""
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    is_long = rounds > MOST_LOGGED_WHOLE
    return next(step for step in steps if rounds <= step * MOST_SAMPLES) if is_long else 1


def sample_of(rounds: int) -> list[int]:
    every = sample_every(rounds)
    return sorted({1, *range(every, rounds, every), rounds})


def sampled(
    records: Iterable[dict[str, Any]], rounds: int, scorecard: Scorecard
) -> Iterator[dict[str, Any]]:
    """The rounds of the sample, and of each other evaluation only its scores."""
    whole = set(sample_of(rounds))
    for record in records:
        metrics = record["metrics"]
        if record["round"] in whole:
            yield record
        elif scorecard.headline.name in metrics:
            yield record | {"metrics": {k: v for k, v in metrics.items() if k in scorecard}}


def write_table(path: Path, records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Writes a row for each round. Returns just the last value of each metric, as records."""
    import pyarrow
    from pyarrow import parquet

    rows = ({"round": r["round"], TIME: r["time"]} | r["metrics"] for r in records)
    parts = []
    while some := list(islice(rows, ROUNDS_AT_ONCE)):
        parts.append(pyarrow.Table.from_struct_array(pyarrow.array(some)))
    table = pyarrow.concat_tables(parts, promote_options="permissive")
    parquet.write_table(table, path)
    last: dict[int, dict[str, float]] = {}
    for name in table.column_names[2:]:
        place = int(table[name].is_valid().to_numpy().nonzero()[0][-1])
        last.setdefault(place, {})[name] = table[name][place].as_py()
    return [
        {"round": place + 1, "time": table[TIME][place].as_py(), "metrics": last[place]}
        for place in sorted(last)
    ]


def read_table(content: bytes, metrics: Sequence[str]) -> dict[str, dict[int, float]]:
    """Those of the metrics that the table has, by round. As in MLflow, infinity is NaN."""
    from pyarrow import parquet

    table = parquet.ParquetFile(BytesIO(content)).read(list(metrics))
    return {
        name: {
            round: value if isfinite(value) else nan
            for round, value in enumerate(table[name].to_pylist(), 1)
            if value is not None
        }
        for name in table.column_names
    }
