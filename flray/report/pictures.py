"""Draws a heat map as a PNG file."""

import io
import textwrap
import warnings
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure

from flray.escaping import one_line
from flray.report.maps import HeatMap, Tile

TILE_WIDTH, TILE_HEIGHT, NOTE_HEIGHT = 0.8, 0.4, 0.1  # inches
LETTERS_ACROSS_A_TILE = 10
DPI, MOST_PIXELS_ACROSS = 200, 2400
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def as_png(heat_map: HeatMap) -> bytes:
    facet, tiles = heat_map.facet, [row for _, row in heat_map.rows]
    columns = facet.columns
    heights = [TILE_HEIGHT + NOTE_HEIGHT * max(len(_notes(t)) for t in row) for row in tiles]
    xs, ys = TILE_WIDTH * np.arange(len(columns) + 1), np.cumsum([0, *heights])
    across, down = (xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2
    width, height = xs[-1], ys[-1]
    figure = Figure(figsize=(width, height), dpi=min(DPI, MOST_PIXELS_ACROSS / max(width, height)))
    axes = figure.add_axes((0, 0, 1, 1), frameon=False)
    colours = [[to_rgb(tile.colour) for tile in row] for row in tiles]
    axes.pcolormesh(xs, ys, colours, edgecolors="white", linewidth=1)
    axes.invert_yaxis()
    for y, row in zip(down, tiles, strict=True):
        for x, tile in zip(across, row, strict=True):
            _write(axes, x, y, tile)

    slanted = max(map(len, columns)) > LETTERS_ACROSS_A_TILE
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    _name(axes.xaxis, facet.column_axis, across, columns, **slant)
    _name(axes.yaxis, facet.row_axis, down, [label for label, _ in heat_map.rows])
    axes.tick_params(length=0)
    axes.set_title(_wrapped(heat_map.title, 60), fontsize=10, y=1, **AS_TEXT)
    scale = ScalarMappable(Normalize(0, heat_map.top), heat_map.quantity.colormap)
    bar = figure.colorbar(scale, figure.add_axes((1 + 0.1 / width, 0, 0.12 / width, 1)))
    bar.ax.tick_params(labelsize=7)

    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        # The same as bbox_inches="tight", which would lay out every tile twice.
        frame = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer()).padded(0.1)
        figure.savefig(
            buffer, format="png", dpi="figure", bbox_inches=frame, pil_kwargs={"compress_level": 3}
        )
    return buffer.getvalue()


def _notes(tile: Tile) -> list[str]:
    return [line for note in tile.notes for line in textwrap.wrap(note, 16)]


def _write(axes: Any, x: float, y: float, tile: Tile) -> None:
    style = {"color": tile.ink, "ha": "center", "in_layout": False}
    small = [*filter(None, [tile.margin]), *_notes(tile)]
    if tile.value:
        y += 0.07 - NOTE_HEIGHT * len(small) / 2
        axes.text(x, y, tile.value, fontsize=9, va="bottom", **style)
    if small:
        place = "top" if tile.value else "center"
        axes.text(x, y, "\n".join(small), fontsize=6, va=place, **style, **AS_TEXT)


def _name(axis: Any, title: str, places: np.ndarray, labels: list[str], **style: Any) -> None:
    axis.set_ticks(places, [_wrapped(each, 40) for each in labels], fontsize=8, **style, **AS_TEXT)
    axis.set_label_text(one_line(title), fontsize=9, color="#555555", **AS_TEXT)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(one_line(text), width, max_lines=3, placeholder="...")
