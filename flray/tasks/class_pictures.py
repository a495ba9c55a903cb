"""A classifier's pictures: its confusion matrix, and each client's classes and accuracy."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from flray.data.client_split import ClientSplit
from flray.data.dataset import Dataset
from flray.drawing import new_figure, png, short_label
from flray.tasks.client_accuracy import ClientAccuracy

MOST_NAMED_TICKS, MOST_NAMED_CLIENTS = 30, 40
MOST_COLUMNS, MOST_DOTS = 200, 2000
HONEST, ATTACKER = "#2166ac", "#b2182b"


def confusion(matrix: np.ndarray, names: Sequence[str]) -> bytes:
    figure, axes = _count_map(matrix, "Final model on the test set", "predicted", "true class")
    _name_classes(axes.xaxis, [*names, "not finite"][: matrix.shape[1]])
    _name_classes(axes.yaxis, names)
    return png(figure)


def partition(dataset: Dataset, split: ClientSplit, client_names: Sequence[str]) -> bytes:
    names = dataset.class_names
    counts = split.class_counts(dataset.y_train, len(names), MOST_COLUMNS)
    shown = tuple(map(short_label, client_names[:MOST_COLUMNS]))
    return _partition(tuple(map(tuple, counts.tolist())), names, len(split.sizes), shown)


@lru_cache(16)  # most cells of a grid have the same picture
def _partition(
    counts: tuple[tuple[int, ...], ...],
    names: tuple[str, ...],
    clients: int,
    client_names: tuple[str, ...],
) -> bytes:
    shown = "" if len(counts) == clients else f" (the first {len(counts)} of {clients:,})"
    figure, axes = _count_map(np.array(counts).T, "Training samples", f"client{shown}", "class")
    axes.locator_params("x", integer=True)
    if 0 < len(client_names) <= MOST_NAMED_TICKS:
        axes.set_position((0.14, 0.27, 0.72, 0.65))
        slant = {"rotation": 40, "ha": "right", "fontsize": 8, "parse_math": False}
        axes.set_xticks(range(clients), client_names, **slant)
    _name_classes(axes.yaxis, names)
    return png(figure)


def client_accuracy(accuracies: np.ndarray, clients: ClientAccuracy, names: Sequence[str]) -> bytes:
    order = accuracies.argsort(kind="stable")[: np.count_nonzero(~np.isnan(accuracies))]
    places = np.linspace(0, len(order) - 1, min(len(order), MOST_DOTS)).round().astype(int)
    are_few = len(order) <= MOST_NAMED_CLIENTS
    how = "its mix of labels" if clients.test_rows is None else "its own test rows"
    figure = new_figure()
    axes = figure.add_axes((0.28, 0.1, 0.68, 0.82), xlabel="accuracy", xlim=(-0.02, 1.02))
    axes.set_title(f"Final model for each client, by {how}")
    for is_honest, colour, side in ((True, HONEST, "honest"), (False, ATTACKER, "attacker")):
        if len(shown := places[clients.is_honest[order[places]] == is_honest]):
            size = 7 if are_few else 2
            axes.plot(accuracies[order[shown]], shown, "o", color=colour, ms=size, label=side)
    if are_few:
        labels = [short_label(names[each]) if names else str(each) for each in order.tolist()]
        axes.set_yticks(places, labels, parse_math=False, fontsize=8)
    axes.set_ylabel("" if names and are_few else "clients, the worst served first")
    axes.set_ylim(max(len(order), 1) - 0.5, -0.5)
    axes.grid(color="#e5e5e5")
    if not clients.is_honest.all():
        axes.legend(loc="lower left")
    return png(figure)


def _count_map(counts: np.ndarray, title: str, x: str, y: str) -> tuple[Any, Any]:
    figure = new_figure()
    axes = figure.add_axes((0.14, 0.12, 0.72, 0.8), title=title, xlabel=x, ylabel=y)
    image = axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
    figure.colorbar(image, figure.add_axes((0.88, 0.12, 0.025, 0.8)), label="samples")
    return figure, axes


def _name_classes(axis: Any, names: Sequence[str]) -> None:
    if len(names) <= MOST_NAMED_TICKS:
        axis.set_ticks(range(len(names)), [name[:10] for name in names], parse_math=False)
