"""Writes a finished cell's tables and pictures, for MLflow."""

import csv
import json
from base64 import b64decode
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from flray.cell.setup import Setup
from flray.data.dataset import Dataset
from flray.data.text import BUCKETS, Vocabulary
from flray.escaping import spreadsheet
from flray.grid.cells import Cell
from flray.simulation.record import INVERSION
from flray.tracking import long_runs, pictures
from flray.tracking.graph_picture import graph_picture
from flray.tracking.spool import Spool
from flray.tracking.stored_graphs import GRAPH
from flray.tracking.summary import Summary

MOST_ROWS_PICTURED = 200_000


def write_artifacts(folder: Path, cell: Cell, spool: Spool, summary: Summary) -> None:
    config, analysis = cell.config, Setup.of(cell.config, cell.dataset).analysis
    analysis.write_files(folder, summary.final, config.tracking.save_pictures)
    if inputs := _model_inputs(cell.dataset):
        data = cell.dataset
        outputs = {"targets": data.targets} if data.targets else {"classes": data.class_names}
        encoding = outputs | inputs
        text = json.dumps(encoding, indent=1, ensure_ascii=False)
        (folder / "encoding.json").write_text(text, encoding="utf-8")
    names = analysis.client_names
    rounds = long_runs.sample_of(config.rounds)
    columns = _write_client_table(folder / "clients.csv", spool, rounds, names)
    for record in spool.records() if config.evaluation.inversion else ():
        if INVERSION in record:
            (folder / f"inversion-{record['round']}.png").write_bytes(b64decode(record[INVERSION]))
    if config.gossip and config.tracking.save_pictures:
        scores, headline = np.array(summary.final["by_node"], float), summary.scorecard.headline
        picture = graph_picture(config.topology, analysis.is_honest, headline, scores)
        (folder / GRAPH).write_bytes(picture)
    is_small = config.clients.count * len(rounds) <= MOST_ROWS_PICTURED
    if config.tracking.save_pictures and "group" in columns and is_small:
        import pandas

        table = pandas.read_csv(folder / "clients.csv")
        (folder / "selection.png").write_bytes(pictures.selection(table, names))


def _model_inputs(dataset: Dataset) -> dict[str, Any]:
    """How a text or a table's row becomes an input of the saved model."""
    if isinstance(dataset.tokenizer, Vocabulary):
        width = dataset.shape.sample[0]
        rule, words = dataset.tokenizer.rule, dataset.tokenizer.words
        return {"tokens": width, "tokenizer": rule, "buckets": BUCKETS, "words": words}
    return {"inputs": dataset.columns, "columns": dataset.recipe} if dataset.recipe else {}


def _write_client_table(
    path: Path, spool: Spool, rounds: Sequence[int], names: tuple[str, ...]
) -> list[str]:
    """Return the columns. It reads the journal twice, since that may not fit in memory."""
    rows = (row for record in spool.records_of(rounds) for row in record["clients"])
    columns = list(dict.fromkeys(chain(["round"], chain.from_iterable(rows))))
    if names:
        columns.insert(2, "client_name")
    with path.open("w", newline="", encoding="utf-8") as file:
        (writer := csv.writer(file)).writerow(columns)
        for record in spool.records_of(rounds):
            for row in record["clients"]:
                named = {"client_name": spreadsheet(names[row["client"]])} if names else {}
                writer.writerow(map((row | {"round": record["round"]} | named).get, columns))
    return columns
