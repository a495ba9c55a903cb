"""The forward pass of 3x3 filters by Winograd's F(2x2, 3x3) (Lavin and Gray 2016).

A window's four outputs take 16 products a channel in place of 36. Larger tiles would take fewer,
but only in this one does an output read nothing outside its own 3x3 inputs. So a blank patch gives
exactly the bias, and rounding cannot tip the ReLUs of an image's background.
"""

from collections.abc import Callable

from flray.arithmetic.machine_code import Pointer, Program, Value
from flray.convolutions.forward import Forward, Products
from flray.convolutions.shape import Shape

POINTS = 16  # of a transformed tile, each with a matrix product of its own
BAND = 6  # windows whose sums for two vectors of filters fill AVX2's registers
WINDOWS = 6 * BAND  # whose transformed inputs stay in the cache together
GAP = 16  # floats between the points' matrices, since powers of two collide in the cache


def serves(shape: Shape) -> bool:
    """With few channels the transforms cost more than they save."""
    return shape.side == 3 and shape.channels >= 8


def scratch_size(shape: Shape) -> int:
    return sum(_sizes(shape))


def _sizes(shape: Shape) -> list[int]:
    """Of the transformed inputs, outputs and filters, and of a block of transposed filters."""
    block = 2 * shape.lanes
    matrices = WINDOWS * shape.channels + GAP, WINDOWS * block + GAP, shape.filters * shape.channels
    return [*(POINTS * each for each in matrices), block * shape.depth]


def write(shape: Shape) -> Program:
    kernel, sizes, channels, block = Forward(shape), _sizes(shape), shape.channels, 2 * shape.lanes
    program, input_step, output_step = kernel.program, sizes[0] // POINTS, sizes[1] // POINTS
    inputs, outputs, filters, transposed = (kernel.scratch + sum(sizes[:i]) for i in range(4))

    for first, size in program.tiles(shape.filters, block):
        kernel.transpose(first, size, transposed)
        step, own = channels * size, filters + first * (POINTS * channels)
        for start, width in shape.vectors(program, step):
            taps = _load(transposed + start, 3, 3 * step, step, width)
            _store(own + start, step, _on_both_sides(_of_filter, taps))

    with program.loop(kernel.windows, WINDOWS) as earlier:
        count = (kernel.windows - earlier).at_most(WINDOWS)
        with program.loop((count + (BAND - 1)) // BAND * BAND) as window:
            # The last window fills up the last band.
            patch = kernel.images + shape.origin(earlier + window.at_most(count - 1))
            for start, width in shape.vectors(program, channels):
                pixels = _load(patch + start, 4, shape.pitch, channels, width)
                own = inputs + (window * channels + start)
                _store(own, input_step, _on_both_sides(_of_input, pixels))
        for first, size in program.tiles(shape.filters, block):
            with program.loop(POINTS) as point, program.loop(count, BAND) as band:
                sums = Products(kernel, [row * channels for row in range(BAND)], size)
                own = filters + (first * POINTS + point * size) * channels
                sums.add(inputs + (point * input_step + band * channels), own, channels)
                for column, _, rows in sums:
                    _store(outputs + (point * output_step + band * size + column), size, rows)
            with program.loop(count) as window:
                for start, width in shape.vectors(program, size):
                    own = outputs + (window * size + start)
                    points = _load(own, 4, 4 * output_step, output_step, width)
                    corners = _on_both_sides(_of_output, points)
                    kernel.pool(corners, earlier + window, first + start, width)
    return program


def _of_filter(a: Value, b: Value, c: Value) -> list[Value]:
    ends = a + c
    return [a, (ends + b) * 0.5, (ends - b) * 0.5, c]


def _of_input(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a - c, b + c, c - b, b - d]


def _of_output(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a + b + c, b - c - d]


def _on_both_sides(transform: Callable[..., list[Value]], square: list[list[Value]]) -> list[Value]:
    """Down the columns and then along the rows. The result is row after row."""
    columns = [transform(*column) for column in zip(*square, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in transform(*row)]


def _load(start: Pointer, side: int, down: int, across: int, width: int) -> list[list[Value]]:
    return [[start.vector(i * down + j * across, width) for j in range(side)] for i in range(side)]


def _store(start: Pointer, step: int, values: list[Value]) -> None:
    for place, value in enumerate(values):
        start[place * step] = value
