"""The backward pass, which visits only the outputs that the pool and the ReLU let through.

That is about one in eight. They are found as the set bits of a word: for a filter, its live
windows, and for a window's corner, the filters that it won.
"""

from typing import NamedTuple

from flray.arithmetic.machine_code import BYTE, FLOAT, INDEX, Pointer, Program, Value, Variable
from flray.convolutions.shape import CUT, Shape

WORD = 64  # bits. The winners need room to read as many bytes past their end.
# The order of the sums follows these two, so they are the same on every processor.
WINDOWS = 32  # whose inputs stay in the cache together
RUN = 96  # floats whose sums fill AVX2's registers


def scratch_size(shape: Shape) -> int:
    return 4 * WINDOWS + shape.filters


def write(shape: Shape, needs_image: bool) -> Program:
    kernel = _Backward(shape)
    program = kernel.program
    # A narrow filter is summed whole, and any other a row at a time.
    rows = shape.side if 2 * shape.depth <= RUN else 1
    with program.loop(kernel.windows, WINDOWS) as earlier:
        count = (kernel.windows - earlier).at_most(WINDOWS)
        kernel.find_origins(earlier, count)
        kernel.find_live(earlier, count)
        with program.loop(shape.side, rows) as row:
            for start, size in program.tiles(shape.line, RUN):
                parts = [(down, *piece) for down in range(rows) for piece in shape.pieces(size)]
                run = _Run(row * shape.pitch + start, row * shape.line + start, parts)
                kernel.add_to_weights(earlier, run)
                if needs_image:
                    kernel.add_to_images(earlier, count, run)
    return program


class _Run(NamedTuple):
    """As much of a filter, and of the inputs under it, as the registers hold."""

    in_image: Value
    in_filter: Value
    parts: list[tuple[int, int, int]]
    """Each vector's row, start and width."""


class _Sums:
    def __init__(self, program: Program, run: _Run) -> None:
        self._totals = {part: Variable(program.zeros(part[2])) for part in run.parts}

    def add(self, factor: Value, patch: Pointer, pitch: int) -> None:
        spread = {width: factor.spread(width) for width in {part[2] for part in self._totals}}
        for (row, start, width), total in self._totals.items():
            term = patch.vector(row * pitch + start, width)
            total.set(total.get().plus_product(spread[width], term))

    def add_onto(self, patch: Pointer, pitch: int) -> None:
        for (row, start, width), total in self._totals.items():
            place = row * pitch + start
            patch[place] = patch.vector(place, width) + total.get()


class _Backward:
    """A kernel that is being written. The gradient `by_result` is given; the others start at 0."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.program = shape, Program(INDEX, *[[FLOAT]] * 6, [BYTE], [INDEX])
        self.windows, self.images, self.weights, self.by_result = self.program.arguments[:4]
        self.by_image, self.by_weight, self.by_bias = self.program.arguments[4:7]
        self.winners, self.origins = self.program.arguments[7:]
        self.live = self.origins + 4 * WINDOWS

    def find_origins(self, earlier: Value, count: Value) -> None:
        """Where the inputs of each corner of these windows start."""
        with self.program.loop(count) as window:
            origin = self.shape.origin(earlier + window)
            for corner, offset in enumerate(self.shape.corners):
                self.origins[window * 4 + corner] = origin + offset

    def find_live(self, earlier: Value, count: Value) -> None:
        """Each filter's word of live windows, and on the way the bias's gradient."""
        program, filters = self.program, self.shape.filters
        for first, width in self.shape.vectors(program, filters):
            words, total = Variable(program.zeros(width, INDEX)), Variable(program.zeros(width))
            with program.loop(count) as window:
                place, bit = (earlier + window) * filters + first, program.index(1) << window
                is_live = self.winners.vector(place, width).compared("!=", CUT)
                words.set(words.get() + bit.spread(width).where(is_live, 0))
                total.set(total.get() + self.by_result.vector(place, width).where(is_live, 0))
            self.live[first] = words.get()
            self.by_bias[first] = self.by_bias.vector(first, width) + total.get()

    def add_to_weights(self, earlier: Value, run: _Run) -> None:
        program, shape, images = self.program, self.shape, self.images + run.in_image
        with program.loop(shape.filters) as each:
            word, first = self.live[each], earlier * shape.filters + each
            factors, winners = self.by_result + first, self.winners + first
            with program.only_if(word.compared("!=", 0)):
                sums = _Sums(program, run)
                with program.set_bits(word) as window:
                    place = window * shape.filters
                    origin = self.origins[window * 4 + winners[place].to_index()]
                    sums.add(factors[place], images + origin, shape.pitch)
                sums.add_onto(self.by_weight + (each * shape.depth + run.in_filter), shape.line)

    def add_to_images(self, earlier: Value, count: Value, run: _Run) -> None:
        program, shape, by_image = self.program, self.shape, self.by_image + run.in_image
        for first, size in program.tiles(shape.filters, WORD):
            weights = self.weights + (first * shape.depth + run.in_filter)
            with program.loop(count * 4) as output:
                place = (earlier + output // 4) * shape.filters + first
                corner, factors = (output % 4).to_bytes().spread(WORD), self.by_result + place
                won = self.winners.vector(place, WORD).compared("==", corner)
                word = won.to_index() & (1 << size) - 1
                with program.only_if(word.compared("!=", 0)):
                    sums = _Sums(program, run)
                    with program.set_bits(word) as each:
                        sums.add(factors[each], weights + each * shape.depth, shape.line)
                    sums.add_onto(by_image + self.origins[output], shape.pitch)
