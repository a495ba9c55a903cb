"""The forward pass by plain sums."""

from flray.arithmetic.machine_code import Program
from flray.convolutions.forward import Forward, Products
from flray.convolutions.shape import Shape


def scratch_size(shape: Shape) -> int:
    return shape.filters * shape.depth


def write(shape: Shape) -> Program:
    kernel = Forward(shape)
    program, transposed = kernel.program, kernel.scratch
    # The sums of four corners by three vectors of filters fill AVX2's registers.
    block = shape.lanes * (3 if shape.filters % (2 * shape.lanes) else 2)
    for first, size in program.tiles(shape.filters, block):
        kernel.transpose(first, size, transposed)
        with program.loop(kernel.windows) as window:
            patch = kernel.images + shape.origin(window)
            sums = Products(kernel, shape.corners, size)
            with program.loop(shape.side) as row:
                filters = transposed + row * (shape.line * size)
                sums.add(patch + row * shape.pitch, filters, shape.line)
            for start, width, corners in sums:
                kernel.pool(corners, window, first + start, width)
    return program
