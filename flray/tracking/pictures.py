"""Draws which clients a grouping defence selected in each round of a cell."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from flray import drawing
from flray.drawing import BLUE, CORAL, GREEN, GREY, ORANGE, PINK, PURPLE, RED, SALMON, Axis, Plot

MOST_NAMED_CLIENTS = 25
PALEST_SHOWN = 30  # of the shades: white is for a client that is absent
STATUSES = {
    "absent": 0,
    "left out": GREY,
    "honest, used": BLUE,
    "attacker, left out": SALMON,
    "attacker, used": RED,
}
GROUPS = {1: GREEN, 2: ORANGE, 3: PURPLE}
CREDITS = {-4: RED, -3: CORAL, -2: SALMON, -1: PINK, 0: GREY, 1: drawing.SHADES[80], 2: BLUE}


def selection(table: Any, client_names: Sequence[str] = ()) -> bytes:
    """Each client's cosine, group, selection and credit by round, from the per-client table."""
    clients, rounds, malicious = (table[key].to_numpy() for key in ("client", "round", "malicious"))
    # Attackers at the top, so that they read as one band.
    attackers = np.unique(clients[malicious])
    order, last = np.r_[attackers, np.setdiff1d(clients, attackers)], int(rounds.max())
    places = order.argsort()[np.sort(order).searchsorted(clients)], rounds - 1
    named = list(enumerate(order))[:: ceil(len(order) / MOST_NAMED_CLIENTS)]
    labels = ((n, client_names[c] if client_names else str(c)) for n, c in named)
    ticks = [((n + 0.5) / len(order), drawing.short_label(label)) for n, label in labels]
    y = Axis(f"client ({len(attackers)} attackers first)", ticks)
    x = Axis("round", [((n - 0.5) / last, str(n)) for n in drawing.round_numbers(last)[1:]])

    def panel(title: str, colours: Any, scale: Sequence[int], bar: Axis) -> np.ndarray:
        tiles, plot = np.zeros((len(order), last)), Plot(title, x, y, right=130)
        tiles[places] = np.nan_to_num(colours)
        plot.tile(tiles)
        plot.colour_bar(scale, bar)
        return plot.pixels

    def by_level(title: str, values: np.ndarray, levels: dict[Any, int]) -> np.ndarray:
        colours = sum(colour * (values == level) for level, colour in levels.items())
        bar = Axis("", drawing.tile_ticks(len(levels), list(map(str, levels))))
        return panel(title, colours, list(levels.values()), bar)

    distance = np.log10((1 - table["cosine"].to_numpy(float)).clip(1e-12))
    known = distance[~np.isnan(distance)]
    low, span = (known.min(), np.ptp(known) or 1) if len(known) else (0, 1)
    bar = Axis("", [(share, f"{low + share * span:.2f}") for share in np.linspace(0, 1, 5)])
    outcome = (1 + (table["status"].to_numpy() == "used") + 2 * malicious) * ~np.isnan(distance)
    blues = drawing.SHADES[PALEST_SHOWN:]
    shaded = blues[0] + (distance - low) / span * (len(blues) - 1)
    panels = [
        panel("log10(1 - cosine)", shaded, blues, bar),
        by_level("group", table["group"].to_numpy(), GROUPS),
        by_level("selection", np.array(list(STATUSES))[outcome], STATUSES),
        np.zeros((drawing.HEIGHT, drawing.WIDTH), np.uint8),
    ]
    if "credit" in table:
        panels[-1] = by_level("credit", table["credit"].to_numpy(), CREDITS)
    return drawing.png(np.block([panels[:2], panels[2:]]))
