"""Draws a cell's simple charts. matplotlib would take longer over each than ten short rounds."""

import io
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flray.escaping import one_line

LONGEST_LABEL = 24
WIDTH, HEIGHT, MARGIN = 630, 495, 34
SMALL, USUAL, LARGE = 10, 12, 15
MOST_TICKS = 8

# A pixel is a place in the palette, which makes a PNG several times as fast to write.
GRID, GREY, BLACK, PALEST, DARKEST = 6, 10, 63, 72, 255
BLUE, GREEN, ORANGE, PURPLE, RED, CORAL, SALMON, PINK = range(BLACK + 1, PALEST)
SHADES = range(PALEST, DARKEST + 1)
GREYS = np.linspace((255, 255, 255), (0, 0, 0), BLACK + 1)
NAMED = list(bytes.fromhex("2166ac 1b9e77 d95f02 7570b3 b2182b d6604d f4a582 fddbc7"))
LIGHT_BLUES = np.linspace((247, 251, 255), (107, 174, 214), 92, endpoint=False)
DARK_BLUES = np.linspace((107, 174, 214), (8, 48, 107), 92)
PALETTE = np.vstack([GREYS, np.reshape(NAMED, (-1, 3)), LIGHT_BLUES, DARK_BLUES])


class Axis(NamedTuple):
    title: str
    ticks: Sequence[tuple[float, str]]
    """Each label, at its share of the way from the left or from the top."""


class Plot:
    """A frame with its titles and ticks. `area` is a view of the pixels inside it."""

    def __init__(
        self, title: str, x: Axis, y: Axis, right: int = MARGIN, height: int = HEIGHT
    ) -> None:
        self.pixels = np.zeros((height, WIDTH), np.uint8)
        size = SMALL if max(len(x.ticks), len(y.ticks)) > 20 else USUAL
        across, down = (
            max((lettering(label, size).width for _, label in axis.ticks), default=0)
            for axis in (x, y)
        )
        self._left, self._right = left, right = MARGIN + 8 + down, WIDTH - right
        is_crowded = (across + 4) * len(x.ticks) > right - left
        self._bottom = bottom = height - MARGIN - 8 - (across if is_crowded else size)
        self.area = self._framed(left, right)
        self.write(title, WIDTH // 2, MARGIN // 2, size=LARGE)
        self.write(x.title, (left + right) // 2, height - MARGIN // 2)
        self.write(y.title, MARGIN // 2, (MARGIN + bottom) // 2, is_upright=True)
        for share, label in x.ticks:
            at = left + int(share * (right - left - 1))
            self.pixels[bottom : bottom + 4, at] = BLACK
            self.write(label, at, bottom + 6, (0.5, 0), size, is_crowded)
        for share, label in y.ticks:
            at = MARGIN + int(share * (bottom - MARGIN - 1))
            self.pixels[at, left - 4 : left] = BLACK
            self.write(label, left - 7, at, (1, 0.5), size)

    def write(
        self,
        text: str,
        x: int,
        y: int,
        anchor: tuple[float, float] = (0.5, 0.5),
        size: int = USUAL,
        is_upright: bool = False,
    ) -> None:
        ink = np.asarray(lettering(text, size)) // (256 // len(GREYS))
        ink = ink.T[::-1] if is_upright else ink
        top, left = int(y - anchor[1] * ink.shape[0]), int(x - anchor[0] * ink.shape[1])
        under = self.pixels[max(top, 0) :, max(left, 0) :][: ink.shape[0], : ink.shape[1]]
        np.maximum(under, ink[: under.shape[0], : under.shape[1]], out=under)

    def write_inside(self, text: str, x: int, y: int, size: int) -> None:
        """Centred on this pixel of the area, on white."""
        height, width = np.asarray(lettering(text, size)).shape
        x, y = x + self._left, y + MARGIN
        self.pixels[y - height // 2 : y + height // 2, x - width // 2 : x + width // 2] = 0
        self.write(text, x, y, size=size)

    def dots(self, x: np.ndarray, y: np.ndarray, colour: int, radius: int) -> None:
        """The places are shares of the area, as those of ticks are."""
        height, width = self.area.shape
        disc = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) < radius + 0.5
        rows, columns = np.array(disc.nonzero()) - radius
        rows = (y[:, None] * (height - 1)).astype(int) + rows + MARGIN
        self.pixels[rows, (x[:, None] * (width - 1)).astype(int) + columns + self._left] = colour

    def legend(self, colours: dict[str, int]) -> None:
        for place, (name, colour) in enumerate(colours.items()):
            y = self._bottom - 18 * (len(colours) - place)
            self.pixels[y - 4 : y + 4, self._left + 22 : self._left + 30] = colour
            self.write(name, self._left + 36, y, (0, 0.5))

    def tile(self, colours: np.ndarray) -> None:
        """Fills the area with a tile of each colour."""
        self.area[:] = _stretched(colours, self.area.shape)

    def colour_bar(self, colours: Sequence[int], axis: Axis) -> None:
        """The colours and the ticks run from the bottom."""
        bar = self._framed(self._right + 14, self._right + 30)
        bar[:] = _stretched(np.array(colours)[::-1, None], bar.shape)
        for share, label in axis.ticks:
            y = self._bottom - int(share * len(bar))
            self.write(label, self._right + 35, y, (0, 0.5), SMALL)
        self.write(axis.title, WIDTH - 10, (MARGIN + self._bottom) // 2, is_upright=True)

    def _framed(self, left: int, right: int) -> np.ndarray:
        self.pixels[MARGIN - 1 : self._bottom + 1, left - 1 : right + 1] = BLACK
        (inside := self.pixels[MARGIN : self._bottom, left:right]).fill(0)
        return inside


def count_map(counts: np.ndarray, title: str, x: Axis, y: Axis) -> bytes:
    """A PNG with a tile for each count, darker for a higher one."""
    plot, most = Plot(title, x, y, right=105), max(int(counts.max()), 1)
    plot.tile(PALEST + counts / most * (DARKEST - PALEST))
    plot.colour_bar(SHADES, Axis("samples", [(n / most, f"{n:,}") for n in round_numbers(most)]))
    return png(plot.pixels)


def png(pixels: np.ndarray) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.putpalette(PALETTE.astype(np.uint8).tobytes())
    image.save(file, "png", compress_level=1)
    return file.getvalue()


def _stretched(tiles: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = (np.arange(n) * m // n for n, m in zip(shape, tiles.shape, strict=True))
    return tiles.astype(np.uint8)[:, columns][rows]


def tile_ticks(tiles: int, names: Sequence[str] = ()) -> list[tuple[float, str]]:
    """Each tile's name, or without names the numbers of a few."""
    labels = enumerate(names) if names else ((n, str(n)) for n in round_numbers(tiles - 1))
    return [((place + 0.5) / tiles, label) for place, label in labels]


def round_numbers(most: int) -> range:
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return range(0, most + 1, next(step for step in steps if most < step * MOST_TICKS))


def short_label(name: str) -> str:
    """The name without its middle, since long names often differ only at their ends."""
    name, half = one_line(name), LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[1 - half :]}"


def lettering(text: str, size: int, align: str = "center") -> Image.Image:
    """The text as a mask. It is shared, so leave it as it is."""
    return _mask(text, _font(_usual_font() if text.isascii() else _font_for(text), size), align)


@lru_cache(1024)
def _mask(text: str, font: ImageFont.FreeTypeFont, align: str) -> Image.Image:
    lines = text.split("\n")
    widths, pitch = [font.getlength(line) for line in lines], round(1.25 * font.size)
    mask = Image.new("L", (int(max(widths)) + 2, pitch * len(lines) + 1))
    for place, (line, width) in enumerate(zip(lines, widths, strict=True)):
        left = 1 + (max(widths) - width) * {"center": 0.5, "right": 1}[align]
        ImageDraw.Draw(mask).text((round(left), place * pitch), line, 255, font)
    return mask


_font = cache(ImageFont.truetype)


@cache
def _usual_font() -> str:
    """matplotlib's, which has most alphabets. Importing it to ask would be slow."""
    package = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr,arg-type]
    return str(package / "mpl-data/fonts/ttf/DejaVuSans.ttf")


def _font_for(text: str) -> str:
    """Of that and the fonts in the user's matplotlib settings, the first with most of the text."""
    from matplotlib import font_manager, rcParams

    families = (font_manager.FontProperties(family=[each]) for each in rcParams["font.family"])
    paths = [_usual_font(), *(str(font_manager.findfont(each)) for each in families)]
    return max(paths, key=lambda path: len(_characters(path).intersection(text)))


@cache
def _characters(path: str) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    return frozenset(map(chr, FT2Font(path).get_charmap()))
