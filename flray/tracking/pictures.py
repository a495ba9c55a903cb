"""Draws which clients a grouping defence selected in each round of a cell."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from flray import drawing
from flray.drawing import BLUE, CORAL, GREEN, GREY, ORANGE, PINK, PURPLE, RED, SALMON, Axis, Plot
from flray.tracking.long_runs import sample_every

MOST_NAMED = 250  # attackers: the picture grows with them
FRAME, LABEL, ROOMY_LABEL = 90, 13, 16  # in pixels, of a panel's height
HONEST_BAND = 300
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
    columns = (rounds - 1) // sample_every(last)
    places = order.argsort()[np.sort(order).searchsorted(clients)], columns
    lines, named = _layout(len(attackers), len(order) - len(attackers))
    names = {at: client_names[order[n]] if client_names else str(order[n]) for at, n in named}
    ticks = [((at + 0.5) / len(lines), drawing.short_label(name)) for at, name in names.items()]
    some = "" if len(attackers) <= MOST_NAMED else "; clients.csv names them all"
    y = Axis(f"client ({len(attackers)} attackers first{some})", ticks)
    x = Axis("round", [((n - 0.5) / last, str(n)) for n in drawing.round_numbers(last)[1:]])
    height = max(len(lines) + FRAME, drawing.HEIGHT)

    def panel(title: str, colours: Any, scale: Sequence[int], bar: Axis) -> np.ndarray:
        tiles = np.zeros((len(order), columns.max() + 1), np.uint8)
        plot = Plot(title, x, y, right=130, height=height)
        tiles[places] = np.nan_to_num(colours)
        plot.tile(tiles[lines])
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
        np.zeros((height, drawing.WIDTH), np.uint8),
    ]
    if "credit" in table:
        panels[-1] = by_level("credit", table["credit"].to_numpy(), CREDITS)
    return drawing.png(np.block([panels[:2], panels[2:]]))


def _layout(attackers: int, honest: int) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The row that each line of pixels shows, and the line and row of each label.

    Every attacker's row is high enough for its label. The honest rows share what is left.
    """
    even = (drawing.HEIGHT - FRAME) / (attackers + honest)
    bands = (
        (0, attackers, max(even * attackers, LABEL * min(attackers, MOST_NAMED)), LABEL),
        (attackers, honest, max(even * honest, min(LABEL * honest, HONEST_BAND)), ROOMY_LABEL),
    )
    lines: list[int] = []
    named: list[tuple[int, int]] = []
    for first, count, height, pitch in bands:
        pixels = ceil(height)
        for row in range(count):
            at = len(lines) + int((row + 0.5) * pixels / count)
            if not named or at - named[-1][0] >= pitch:
                named.append((at, first + row))
        lines += (first + line * count // pixels for line in range(pixels))
    return np.array(lines), named
