"""A finished cell's files on its clients and its data: who is served how well, and by what name."""

import csv
import io
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flray.cell.client_accuracy import ClientTests
from flray.config.schema import Config
from flray.data.client_split import ClientSplit
from flray.data.dataset import Dataset
from flray.data.partitions import natural_clients
from flray.data.text import BUCKETS, Vocabulary
from flray.report.escaping import one_line, spreadsheet

MOST_NAMED = 40
MOST_DRAWN = 2000
LONGEST_LABEL = 24
HONEST, ATTACKER = "#2166ac", "#b2182b"


def client_names(config: Config, dataset: Dataset) -> tuple[str, ...]:
    """Empty unless the clients are the data's own."""
    groups = natural_clients(config.partition, dataset)
    return groups.names if groups else ()


def label(name: str) -> str:
    """For a picture. Long names often differ only at their ends."""
    name, half = one_line(name), LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[1 - half :]}"


def write_client_files(
    folder: Path, config: Config, dataset: Dataset, split: ClientSplit, final: dict[str, Any]
) -> None:
    tests, names = ClientTests(config, dataset, split), client_names(config, dataset)
    accuracies = tests.accuracies(np.array(final["confusion"]), final.get("client_hits"))
    columns: dict[str, Sequence[Any] | None] = {
        "client": range(len(accuracies)),
        "client_name": list(map(spreadsheet, names)) or None,
        "attacker": (~tests.is_honest).tolist(),
        "samples": split.sizes.tolist(),
        "test_samples": None if tests.rows is None else tests.rows.tolist(),
        "accuracy": [None if np.isnan(each) else each for each in accuracies.tolist()],
    }
    present = {name: values for name, values in columns.items() if values is not None}
    with (folder / "client_accuracy.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(present), *zip(*present.values(), strict=True)])
    if config.tracking.save_pictures:
        (folder / "client_accuracy.png").write_bytes(_picture(accuracies, tests, names))
    if recipe := _recipe(dataset):
        text = json.dumps({"classes": dataset.class_names, **recipe}, indent=1, ensure_ascii=False)
        (folder / "encoding.json").write_text(text, encoding="utf-8")


def _recipe(dataset: Dataset) -> dict[str, Any]:
    """What the saved model's inputs are."""
    if isinstance(dataset.tokenizer, Vocabulary):
        width = dataset.shape.sample[0]
        rule, words = dataset.tokenizer.rule, dataset.tokenizer.words
        return {"tokens": width, "tokenizer": rule, "buckets": BUCKETS, "words": words}
    return {"inputs": dataset.columns, "columns": dataset.recipe} if dataset.recipe else {}


def _picture(accuracies: np.ndarray, tests: ClientTests, names: Sequence[str]) -> bytes:
    from matplotlib.figure import Figure  # slow to import

    order = accuracies.argsort(kind="stable")[: np.count_nonzero(~np.isnan(accuracies))]
    places = np.linspace(0, len(order) - 1, min(len(order), MOST_DRAWN)).round().astype(int)
    how = "its mix of labels" if tests.rows is None else "its own test rows"
    figure = Figure(figsize=(7, 5.5))
    axes = figure.add_axes((0.28, 0.1, 0.68, 0.82), xlabel="accuracy", xlim=(-0.02, 1.02))
    axes.set_title(f"Final model for each client, by {how}")
    for is_honest, colour, side in ((True, HONEST, "honest"), (False, ATTACKER, "attacker")):
        if len(shown := places[tests.is_honest[order[places]] == is_honest]):
            size = 7 if len(order) <= MOST_NAMED else 2
            axes.plot(accuracies[order[shown]], shown, "o", color=colour, ms=size, label=side)
    if len(order) <= MOST_NAMED:
        labels = [label(names[client]) if names else str(client) for client in order.tolist()]
        axes.set_yticks(places, labels, parse_math=False, fontsize=8)
    axes.set_ylabel("" if names and len(order) <= MOST_NAMED else "clients, the worst served first")
    axes.set_ylim(max(len(order), 1) - 0.5, -0.5)
    axes.grid(color="#e5e5e5")
    if not tests.is_honest.all():
        axes.legend(loc="lower left")
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of a name's letters that the font lacks
        figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()
