"""The sizes that a kernel is compiled for, and where its arrays keep what.

Images are [sample][row][column][channel] with their padding, and weights are
[filter][row][column][channel]. A *window* is the 2x2 outputs of which the pool keeps one. The
results, their gradient and the *winners* are [window][filter]. A winner is the corner that the
pool kept, 0 to 3, or `CUT` where the ReLU made it zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

from flray.arithmetic.machine_code import Program, Value

CUT = 4


class Shape(NamedTuple):
    height: int
    width: int
    channels: int
    filters: int
    side: int
    """The height and the width of a filter."""
    has_relu: bool
    lanes: int
    """The floats in a vector. No sum runs across a vector, so no result depends on this."""

    @property
    def rows(self) -> int:
        """Of windows. The pool drops an odd last row or column, so none is computed."""
        return (self.height - self.side + 1) // 2

    @property
    def columns(self) -> int:
        return (self.width - self.side + 1) // 2

    @property
    def pitch(self) -> int:
        """The floats in a row of an image."""
        return self.width * self.channels

    @property
    def line(self) -> int:
        """The floats in a row of a filter."""
        return self.side * self.channels

    @property
    def depth(self) -> int:
        """The floats in a filter."""
        return self.side * self.line

    @property
    def corners(self) -> list[int]:
        """How far the inputs of each of a window's outputs lie from those of its first."""
        return [0, self.channels, self.pitch, self.pitch + self.channels]

    def origin(self, window: Value) -> Value:
        """Where in the images the window's inputs start."""
        sample, row = window // (self.rows * self.columns), window // self.columns % self.rows
        above = (sample * self.height + row * 2) * self.pitch
        return above + window % self.columns * (2 * self.channels)

    def pieces(self, count: int) -> list[tuple[int, int]]:
        """The start and the width of each of the vectors that hold exactly `count` floats."""
        widths = [self.lanes] * (count // self.lanes)
        widths += [width for width in (8, 4, 2, 1) if count % self.lanes & width]
        return [(sum(widths[:place]), width) for place, width in enumerate(widths)]

    def vectors(self, program: Program, count: int) -> Iterator[tuple[Value, int]]:
        """As `pieces`, with a loop over the full ones."""
        for start, size in program.tiles(count, self.lanes):
            yield from ((start + offset, width) for offset, width in self.pieces(size))
