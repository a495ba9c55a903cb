"""Writes a finished cell's tables and pictures, for MLflow."""

import csv
from functools import lru_cache
from pathlib import Path

import numpy as np

from flray.grid.cells import Cell
from flray.simulation.setup import shards_of
from flray.tracking.spool import Spool
from flray.tracking.summary import Summary

MOST_CLIENTS_PICTURED = 200
MOST_ROWS_PICTURED = 200_000


def write_artifacts(folder: Path, cell: Cell, spool: Spool, summary: Summary) -> None:
    from flray.tracking import pictures  # matplotlib is slow to import

    config, dataset = cell.config, cell.dataset
    names, confusion = dataset.class_names, np.array(summary.final["confusion"])
    np.savetxt(folder / "confusion_matrix.csv", confusion, fmt="%d", delimiter=",")
    (folder / "confusion_matrix.png").write_bytes(pictures.confusion(confusion, names))
    shards = shards_of(config, dataset)
    counts = shards.class_counts(dataset.y_train, len(names), MOST_CLIENTS_PICTURED)
    picture = _partition_picture(tuple(map(tuple, counts.tolist())), names, config.clients.count)
    (folder / "partition.png").write_bytes(picture)
    columns = _write_client_table(folder / "clients.csv", spool)
    if "group" in columns and config.clients.count * config.rounds <= MOST_ROWS_PICTURED:
        import pandas

        table = pandas.read_csv(folder / "clients.csv")
        (folder / "selection.png").write_bytes(pictures.selection(table))


@lru_cache(16)
def _partition_picture(
    counts: tuple[tuple[int, ...], ...], names: tuple[str, ...], clients: int
) -> bytes:
    """Most cells of a grid share theirs."""
    from flray.tracking import pictures

    return pictures.partition(np.array(counts), names, clients)


def _write_client_table(path: Path, spool: Spool) -> list[str]:
    """In two passes, since the journal may be too long to hold."""
    rows = (row for record in spool.records() for row in record["clients"])
    columns = list({"round": None} | {column: None for row in rows for column in row})
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for record in spool.records():
            writer.writerows(row | {"round": record["round"]} for row in record["clients"])
    return columns
