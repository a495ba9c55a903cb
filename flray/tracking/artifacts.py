"""Writes a finished cell's tables and pictures, for MLflow."""

import csv
from base64 import b64decode
from functools import lru_cache
from pathlib import Path

import numpy as np

from flray.cell.setup import split_of
from flray.data.client_split import ClientSplit
from flray.grid.cells import Cell
from flray.grid.client_files import client_names, label, write_client_files
from flray.report.escaping import spreadsheet
from flray.simulation.record import INVERSION
from flray.tracking.spool import Spool
from flray.tracking.summary import Summary

MOST_CLIENTS_PICTURED = 200
MOST_ROWS_PICTURED = 200_000


def write_artifacts(folder: Path, cell: Cell, spool: Spool, summary: Summary) -> None:
    config, dataset = cell.config, cell.dataset
    confusion, split = np.array(summary.final["confusion"]), split_of(config, dataset)
    np.savetxt(folder / "confusion_matrix.csv", confusion, fmt="%d", delimiter=",")
    write_client_files(folder, config, dataset, split, summary.final)
    columns = _write_client_table(folder / "clients.csv", spool, client_names(config, dataset))
    for record in spool.records() if config.evaluation.inversion else ():
        if INVERSION in record:
            (folder / f"inversion-{record['round']}.png").write_bytes(b64decode(record[INVERSION]))
    if config.tracking.save_pictures:
        _write_pictures(folder, cell, split, confusion, has_groups="group" in columns)


def _write_pictures(
    folder: Path, cell: Cell, split: ClientSplit, confusion: np.ndarray, has_groups: bool
) -> None:
    from flray.tracking import pictures  # matplotlib is slow to import

    config, dataset, names = cell.config, cell.dataset, cell.dataset.class_names
    (folder / "confusion_matrix.png").write_bytes(pictures.confusion(confusion, names))
    counts = split.class_counts(dataset.y_train, len(names), MOST_CLIENTS_PICTURED)
    shown = tuple(map(label, client_names(config, dataset)[:MOST_CLIENTS_PICTURED]))
    rows = tuple(map(tuple, counts.tolist()))
    picture = _partition_picture(rows, names, config.clients.count, shown)
    (folder / "partition.png").write_bytes(picture)
    if has_groups and config.clients.count * config.rounds <= MOST_ROWS_PICTURED:
        import pandas

        table = pandas.read_csv(folder / "clients.csv")
        (folder / "selection.png").write_bytes(pictures.selection(table, shown))


@lru_cache(16)
def _partition_picture(
    counts: tuple[tuple[int, ...], ...],
    names: tuple[str, ...],
    clients: int,
    shown: tuple[str, ...],
) -> bytes:
    """Most cells of a grid share theirs."""
    from flray.tracking import pictures

    return pictures.partition(np.array(counts), names, clients, shown)


def _write_client_table(path: Path, spool: Spool, names: tuple[str, ...] = ()) -> list[str]:
    """In two passes, since the journal may be too long to hold."""
    rows = (row for record in spool.records() for row in record["clients"])
    columns = list({"round": None} | {column: None for row in rows for column in row})
    if names:
        columns.insert(2, "client_name")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for record in spool.records():
            for row in record["clients"]:
                named = {"client_name": spreadsheet(names[row["client"]])} if names else {}
                writer.writerow(row | {"round": record["round"]} | named)
    return columns
