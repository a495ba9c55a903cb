"""The steps that both methods of the forward pass share."""

from collections.abc import Iterator

from flray.arithmetic.machine_code import BYTE, FLOAT, INDEX, Pointer, Program, Value, Variable
from flray.convolutions.shape import CUT, Shape


class Forward:
    """A kernel that is being written. Its `totals` start at zero and gather all of each filter's
    outputs, so that they show whether those were finite."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.program = shape, Program(INDEX, *[[FLOAT]] * 6, [BYTE])
        self.windows, self.images, self.weights, self.bias = self.program.arguments[:4]
        self.results, self.totals, self.scratch, self.winners = self.program.arguments[4:]

    def transpose(self, first: Value, filters: int, out: Pointer) -> None:
        """Copies some filters so that a vector holds the same weight of several."""
        depth = self.shape.depth
        with self.program.loop(depth) as place:
            source, target = self.weights + (first * depth + place), out + place * filters
            for each in self.program.unrolled(filters):
                target[each] = source[each * depth]

    def pool(self, corners: list[Value], window: Value, first: Value, width: int) -> None:
        """Adds the bias, and keeps the largest corner: of equals the first, as torch does."""
        bias, zeros = self.bias.vector(first, width), self.program.zeros(width)
        a, b, c, d = (corner + bias for corner in corners)
        self.totals[first] = self.totals.vector(first, width) + ((a + b) + (c + d))
        best, winner = a, zeros
        for corner, output in enumerate((b, c, d), 1):
            stays = best.compared(">=", output)
            best, winner = best.where(stays, output), winner.where(stays, corner)
        if self.shape.has_relu:
            is_kept = best.compared(">", 0)
            best, winner = best.where(is_kept, 0), winner.where(is_kept, CUT)
        place = window * self.shape.filters + first
        self.results[place], self.winners[place] = best, winner.to_bytes()


class Products:
    """A few rows of a matrix product, in registers. Each row's factors lie at one of `starts`."""

    def __init__(self, kernel: Forward, starts: list[int], columns: int) -> None:
        self._program, self._starts, self._columns = kernel.program, starts, columns
        self._sums = {
            (first, width): [Variable(kernel.program.zeros(width)) for _ in starts]
            for first, width in kernel.shape.pieces(columns)
        }

    def add(self, left: Pointer, right: Pointer, depth: int) -> None:
        for term in self._program.unrolled(depth):
            factors, line = left + term, right + term * self._columns
            vectors = {piece: line.vector(*piece) for piece in self._sums}
            for row, start in enumerate(self._starts):
                factor = factors[start]
                spread = {width: factor.spread(width) for _, width in self._sums}
                for piece, sums in self._sums.items():
                    sums[row].set(sums[row].get().plus_product(spread[piece[1]], vectors[piece]))

    def __iter__(self) -> Iterator[tuple[int, int, list[Value]]]:
        """For each vector of columns: its start, its width and its value in every row."""
        for (first, width), sums in self._sums.items():
            yield first, width, [each.get() for each in sums]
