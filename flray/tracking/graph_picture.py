"""Draws a gossiping cell's graph, with its attackers and each honest node's score."""

from math import isqrt

import numpy as np
from PIL import Image, ImageDraw

from flray import drawing
from flray.drawing import BLACK, GREY, GRID, RED, SALMON, SHADES, SMALL, Axis, Plot
from flray.graphs.topology import Topology
from flray.report.estimates import number
from flray.tasks.scores import Score

MOST_LABELLED, MOST_ARRANGED, MOST_EDGES = 40, 200, 5000
BLUES = SHADES[30:]
PADDING = 0.08  # of the area


def graph_picture(
    topology: Topology, is_honest: np.ndarray, score: Score, values: np.ndarray
) -> bytes:
    """A node that has no finite score is grey."""
    count, bare = len(values), Axis("", [])
    edges = [(a, b) for a, own in enumerate(topology.neighbors) for b in own if a < b]
    shown = edges[:: len(edges) // (MOST_EDGES + 1) + 1]
    title = f"{count:,} nodes and {len(edges):,} edges" + ", some left out" * (shown != edges)
    plot = Plot(title, Axis("attackers are red", []) if not is_honest.all() else bare, bare, 105)
    places = PADDING + (1 - 2 * PADDING) * (_places(count, edges) + 1) / 2
    points = places * (np.array(plot.area.shape[::-1]) - 1)
    pen = ImageDraw.Draw(image := Image.fromarray(plot.area))
    ink = 2 * GREY if count <= MOST_LABELLED else GRID
    for a, b in shown:
        pen.line([*points[a], *points[b]], ink if is_honest[a] and is_honest[b] else SALMON)
    plot.area[:] = np.asarray(image)

    known = values[is_honest & np.isfinite(values)]
    low, high = (0, 1) if score.is_share or not len(known) else (known.min(), known.max())
    shades = BLUES[0] + (values - low) / (high - low or 1) * (len(BLUES) - 1)
    colours = np.where(is_honest, np.where(np.isfinite(shades), shades, GREY), RED).astype(int)
    radius = int(np.clip(300 / count, 4, 10) if count <= MOST_ARRANGED else 1 + 100 / count**0.5)
    across, down = places.T
    plot.dots(across, down, BLACK, radius + (count <= MOST_LABELLED))
    for colour in sorted(set(colours.tolist()), key=lambda each: each == RED):
        plot.dots(across[colours == colour], down[colours == colour], colour, radius)
    for node, (x, y) in enumerate(points if count <= MOST_LABELLED else ()):
        text = f"{node}: {number(values[node], score)}" if is_honest[node] else node
        plot.write_inside(str(text), int(x), int(y) + radius + 9, SMALL)
    steps = np.linspace(0, 1, 5)
    ticks = [(at, number(low + at * (high - low), score)) for at in steps]
    plot.colour_bar(BLUES, Axis(score.heading + ", %" * score.is_share, ticks))
    return drawing.png(plot.pixels)


def _places(count: int, edges: list[tuple[int, int]]) -> np.ndarray:
    """From -1 to 1. A ring or a dense graph lies on a circle, and a large one fills a square."""
    if count > MOST_ARRANGED:
        side = isqrt(count - 1) + 1
        rows, columns = np.divmod(np.arange(count), side)
        return np.c_[np.where(rows % 2, side - 1 - columns, columns), rows] * 2 / (side - 1) - 1
    angles = 2 * np.pi * np.arange(count) / count
    circle = np.c_[np.sin(angles), -np.cos(angles)]
    if len(edges) == count or len(edges) > count**2 / 4:
        return circle
    import networkx  # slow to import

    (graph := networkx.empty_graph(count)).add_edges_from(edges)
    found = networkx.spring_layout(graph, pos=dict(enumerate(circle)), seed=0)
    return np.array([found[node] for node in range(count)])
