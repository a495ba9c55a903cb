"""Draws a heat map as a PNG file. matplotlib would take a second for one of a leaderboard."""

import io
import textwrap
from itertools import pairwise
from math import cos, radians, sin

import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image

from flray.drawing import lettering
from flray.escaping import one_line
from flray.report.maps import HeatMap, Tile

TILE_WIDTH, TILE_HEIGHT, NOTE_HEIGHT, GAP = 0.8, 0.4, 0.1, 0.08  # inches
LETTERS_ACROSS_A_TILE, SLANT = 10, 40
DPI, MOST_PIXELS_ACROSS = 200, 2400
GREY = "#555555"


class _Sheet:
    """Takes places in inches, and is cut to what has been put on it."""

    def __init__(self, dpi: float) -> None:
        self._dpi = dpi
        self._parts: list[tuple[str | Image.Image, list[int], Image.Image | None]] = []

    def fill(self, paint: str | Image.Image, *corners: float) -> None:
        """`corners` are left, top, right and bottom. The last two pixels stay white."""
        box = [round(each * self._dpi) for each in corners]
        box[2:] = (max(end - 2, start + 1) for start, end in zip(box[:2], box[2:], strict=True))
        if isinstance(paint, Image.Image):
            paint = paint.resize((box[2] - box[0], box[3] - box[1]))
        self._parts.append((paint, box, None))

    def write(
        self,
        text: str,
        at: tuple[float, float],
        anchor: tuple[float, float],
        points: int,
        ink: str = "black",
        angle: int = 0,
    ) -> list[float]:
        """Puts `anchor`, in shares of the text's box, at that place. Returns the box's corners."""
        size = max(round(points * self._dpi / 72), 1)
        mask = lettering(text, size, "right" if anchor[0] == 1 else "center")
        x, y = (each * self._dpi for each in at)
        if angle == SLANT:  # the box's right edge lies beyond the end of the text
            x, y = x + mask.height * sin(radians(angle)) / 2, y - size * cos(radians(angle)) / 4
        if angle:
            mask = mask.rotate(angle, Image.Resampling.BICUBIC, expand=True)
        left, top = round(x - anchor[0] * mask.width), round(y - anchor[1] * mask.height)
        self._parts.append((ink, box := [left, top, left + mask.width, top + mask.height], mask))
        return [each / self._dpi for each in box]

    def as_png(self) -> bytes:
        boxes, margin = np.array([box for _, box, _ in self._parts]), round(GAP * self._dpi)
        boxes -= np.tile(boxes[:, :2].min(axis=0) - margin, 2)
        image = Image.new("RGB", (boxes[:, 2:].max(axis=0) + margin).tolist(), "white")
        for (paint, _, mask), box in zip(self._parts, boxes.tolist(), strict=True):
            image.paste(paint, tuple(box), mask)
        image.save(file := io.BytesIO(), "png", compress_level=1, dpi=(self._dpi, self._dpi))
        return file.getvalue()


def as_png(heat_map: HeatMap) -> bytes:
    facet, rows = heat_map.facet, heat_map.rows
    heights = [TILE_HEIGHT + NOTE_HEIGHT * max(len(_notes(t)) for t in row) for _, row in rows]
    xs, ys = TILE_WIDTH * np.arange(len(facet.columns) + 1), np.cumsum([0, *heights])
    width, height = xs[-1], ys[-1]
    sheet = _Sheet(min(DPI, MOST_PIXELS_ACROSS / max(width, height)))
    leftmost, lowest = 0.0, height
    for (top, bottom), (label, row) in zip(pairwise(ys), rows, strict=True):
        box = sheet.write(_wrapped(label, 40), (-GAP, (top + bottom) / 2), (1, 0.5), 8)
        leftmost = min(leftmost, box[0])
        for (left, right), tile in zip(pairwise(xs), row, strict=True):
            sheet.fill(tile.colour, left, top, right, bottom)
            _write(sheet, (left + right) / 2, (top + bottom) / 2, tile)
    angle = SLANT * (max(map(len, facet.columns)) > LETTERS_ACROSS_A_TILE)
    for x, label in zip(xs[1:] - TILE_WIDTH / 2, facet.columns, strict=True):
        anchor = (1 if angle else 0.5, 0)
        box = sheet.write(_wrapped(label, 40), (x, height + GAP / 2), anchor, 8, angle=angle)
        lowest = max(lowest, box[3])
    sheet.write(one_line(facet.column_axis), (width / 2, lowest + GAP), (0.5, 0), 9, GREY)
    sheet.write(one_line(facet.row_axis), (leftmost - GAP, height / 2), (1, 0.5), 9, GREY, 90)
    sheet.write(_wrapped(heat_map.title, 60), (width / 2, -GAP), (0.5, 1), 10)

    scale = heat_map.quantity.colormap(np.linspace(1, 0, 256)[:, None], bytes=True)
    sheet.fill(Image.fromarray(scale[..., :3]), width + 0.1, 0, width + 0.22, height)
    top = heat_map.top or 1
    for value in MaxNLocator(min(int(3 * height), 8), steps=[1, 2, 5]).tick_values(0, top):
        if 0 <= value <= top:
            sheet.write(f"{value:g}", (width + 0.26, height * (1 - value / top)), (0, 0.5), 7)
    return sheet.as_png()


def _notes(tile: Tile) -> list[str]:
    return [line for note in tile.notes for line in textwrap.wrap(note, 16)]


def _write(sheet: _Sheet, x: float, y: float, tile: Tile) -> None:
    small = [*filter(None, [tile.margin]), *_notes(tile)]
    if tile.value:
        y += 0.07 - NOTE_HEIGHT * len(small) / 2
        sheet.write(tile.value, (x, y), (0.5, 1), 9, tile.ink)
    if small:
        sheet.write("\n".join(small), (x, y), (0.5, 0 if tile.value else 0.5), 6, tile.ink)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(one_line(text), width, max_lines=3, placeholder="...")
