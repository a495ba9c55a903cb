"""Draws which clients a grouping defence selected in each round of a cell."""

import io
import warnings
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flray.drawing import short_label

MOST_NAMED_CLIENTS = 25
STATUSES = {
    "absent": "white",
    "left out": "#d9d9d9",
    "honest, used": "#2166ac",
    "attacker, left out": "#f4b8a0",
    "attacker, used": "#b2182b",
}


def selection(table: Any, client_names: Sequence[str] = ()) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        selection_figure(table, client_names).savefig(file, format="png", dpi=90)
    return file.getvalue()


def selection_figure(table: Any, client_names: Sequence[str] = ()) -> Figure:
    """Each client's cosine, group, selection and credit by round, from the per-client table."""
    used, malicious = table["status"] == "used", table["malicious"]
    table = table.assign(
        distance=np.log10((1 - table["cosine"]).clip(lower=1e-12)),
        outcome=(1 + used + 2 * malicious).where(table["cosine"].notna(), 0),
    )
    # Attackers at the top, so that they read as one band.
    order = table.groupby("client")["malicious"].max().sort_values(ascending=False, kind="stable")
    panels: list[tuple[str, str, Any, Any]] = [
        ("distance", "log10(1 - cosine)", "viridis", None),
        ("group", "group", ListedColormap(["#1b9e77", "#d95f02", "#7570b3"]), (1, 2, 3)),
        ("outcome", "selection", ListedColormap(list(STATUSES.values())), range(len(STATUSES))),
        ("credit", "credit", "RdBu", range(-4, 3)),
    ]
    panels = [panel for panel in panels if panel[0] in table]
    named = np.arange(0, len(order), ceil(len(order) / MOST_NAMED_CLIENTS))
    names = [short_label(client_names[c]) if client_names else str(c) for c in order.index[named]]
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    for place, (column, title, colours, levels) in enumerate(panels, 1):
        values = table.pivot(index="client", columns="round", values=column)
        values = values.reindex(index=order.index, columns=range(1, table["round"].max() + 1))
        axes = figure.add_subplot(2, 2, place, title=title, xlabel="round")
        limits: Any = {"vmin": min(levels) - 0.5, "vmax": max(levels) + 0.5} if levels else {}
        extent = (0.5, values.shape[1] + 0.5, len(values), 0)
        image = axes.imshow(
            values.astype(float),
            colours,
            aspect="auto",
            extent=extent,
            **limits,
            interpolation="nearest",
        )
        axes.set_ylabel(f"client ({order.sum()} attackers first)")
        axes.set_yticks(named + 0.5, names, fontsize=8, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        bar = figure.colorbar(image, ticks=levels)
        if column == "outcome":
            bar.set_ticklabels(list(STATUSES))
    return figure
