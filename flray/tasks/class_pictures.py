"""A classifier's pictures: its confusion matrix, and each client's classes and accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flray.data.client_split import ClientSplit
from flray.data.dataset import Dataset
from flray.drawing import BLUE, GRID, RED, Axis, Plot, count_map, png, short_label, tile_ticks
from flray.tasks.client_accuracy import ClientAccuracy

MOST_NAMED_TICKS, MOST_NAMED_CLIENTS = 30, 40
MOST_COLUMNS, MOST_DOTS = 200, 2000
PADDING = 0.02  # of the width, beyond an accuracy of 0 and of 1


def confusion(matrix: np.ndarray, names: Sequence[str]) -> bytes:
    predicted = _axis("predicted", matrix.shape[1], [*names, "not finite"])
    true = _axis("true class", len(names), names)
    return count_map(matrix, "Final model on the test set", predicted, true)


def partition(dataset: Dataset, split: ClientSplit, client_names: Sequence[str]) -> bytes:
    names, clients = dataset.class_names, len(split.sizes)
    counts = split.class_counts(dataset.y_train, len(names), MOST_COLUMNS)
    shown = "" if len(counts) == clients else f" (the first {len(counts)} of {clients:,})"
    x = _axis(f"client{shown}", len(counts), client_names)
    return count_map(counts.T, "Training samples", x, _axis("class", len(names), names))


def client_accuracy(accuracies: np.ndarray, clients: ClientAccuracy, names: Sequence[str]) -> bytes:
    order = accuracies.argsort(kind="stable")[: np.count_nonzero(~np.isnan(accuracies))]
    places = np.linspace(0, len(order) - 1, min(len(order), MOST_DOTS)).round().astype(int)
    are_few = len(order) <= MOST_NAMED_CLIENTS
    labels = [short_label(names[c]) if names else str(c) for c in order[: len(order) * are_few]]
    y_title = "" if names and are_few else "clients, the worst served first"
    x = Axis("accuracy", [(_padded(tick), f"{tick:.1f}") for tick in np.linspace(0, 1, 6)])
    how = "its mix of labels" if clients.test_rows is None else "its own test rows"
    y = Axis(y_title, tile_ticks(len(order), labels))
    plot = Plot(f"Final model for each client, by {how}", x, y)
    height, width = plot.area.shape
    plot.area[[int(share * (height - 1)) for share, _ in y.ticks]] = GRID
    plot.area[:, [int(share * (width - 1)) for share, _ in x.ticks]] = GRID
    if not clients.is_honest.all():
        plot.legend({"honest": BLUE, "attacker": RED})
    for is_honest, colour in ((True, BLUE), (False, RED)):
        shown = places[clients.is_honest[order[places]] == is_honest]
        down = (shown + 0.5) / max(len(order), 1)
        plot.dots(_padded(accuracies[order[shown]]), down, colour, 4 if are_few else 1)
    return png(plot.pixels)


def _padded(accuracy: Any) -> Any:
    return PADDING + accuracy * (1 - 2 * PADDING)


def _axis(title: str, tiles: int, names: Sequence[str]) -> Axis:
    shown = names[:tiles] if tiles <= MOST_NAMED_TICKS else ()
    return Axis(title, tile_ticks(tiles, list(map(short_label, shown))))
