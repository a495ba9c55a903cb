"""The smoothed Weiszfeld iteration, on a Gram matrix. Each point is a mix of the rows."""

from collections.abc import Callable
from functools import cache

import numpy as np

from flray.arithmetic.blocks import one_blas_thread

MOST_COMPILED_ROWS = 64  # with more, the time goes to the products, at which BLAS is faster
RESOLUTION = 1e-6
"""A Gram matrix gives no length below this share of the rows that a vector is mixed from. Taken for
zero, such a distance would hold the point on a far row, and such a gradient would stop it there."""


def weiszfeld(
    gram: np.ndarray, a: np.ndarray, mix: np.ndarray, smoothing: float, tolerance: float, most: int
) -> tuple[np.ndarray, int]:
    """Iterates from z = `mix @ rows`, with weights `a`. Returns the last mix and the iterations."""
    if gram.shape == (len(a), len(mix)) and len(mix) == len(a) <= MOST_COMPILED_ROWS:
        return _compiled(gram, a, mix, smoothing, tolerance, most)
    lengths = np.sqrt(np.abs(gram.diagonal()))
    with one_blas_thread():
        for iteration in range(1, most + 1):
            products = gram.dot(mix)
            squares = mix.dot(products) - 2.0 * products + gram.diagonal()
            least = max(smoothing, RESOLUTION * mix.dot(lengths))
            b = a / np.maximum(np.sqrt(np.maximum(squares, 0.0)), least)
            total = np.add.reduce(b)
            # The test is on the gradient, since z moves very little whenever it is near a row.
            gradient, mix = total * mix - b, b / total
            unresolved = RESOLUTION * np.abs(gradient).dot(lengths)
            if abs(gradient.dot(gram).dot(gradient)) + unresolved**2 <= tolerance**2:
                return mix, iteration
    return mix, most


def _compiled(
    gram: np.ndarray, a: np.ndarray, mix: np.ndarray, smoothing: float, tolerance: float, most: int
) -> tuple[np.ndarray, int]:
    """An iteration on a few rows is a dozen calls of NumPy, which take far longer than its sums."""
    lengths = np.sqrt(np.abs(gram.diagonal()))
    vectors, done = np.array([mix, a, a, a, a, lengths], np.float64), np.zeros(1, np.int64)
    _kernel()(
        *(vectors.ctypes.data, np.asarray(gram, np.float64).tobytes()),
        *(np.array([smoothing, tolerance**2, RESOLUTION]).tobytes(), done.ctypes.data),
        *(len(a), min(most, 1 << 62)),
    )
    return vectors[0].copy(), int(done[0])


@cache
def _kernel() -> Callable:
    # llvmlite is slow to import.
    from flray.arithmetic.machine_code import DOUBLE, INDEX, Pointer, Program, Value, Variable

    program = Program([DOUBLE], [DOUBLE], [DOUBLE], [INDEX], INDEX, INDEX)
    vectors, gram, limits, done, count, most = program.arguments
    mix, a, b, gradient, products, lengths = (vectors + count * row for row in range(6))
    zero = Value(program, DOUBLE(0))

    def dot(left: Pointer, right: Pointer) -> Value:
        total = Variable(zero)
        with program.loop(count) as at:
            total.set(total.get() + left[at] * right[at])
        return total.get()

    def square(vector: Pointer) -> Value:
        """Of this mix of the rows. It leaves the mix's product with each row in `products`."""
        with program.loop(count) as row:
            products[row] = dot(gram + row * count, vector)
        return dot(vector, products)

    def unresolved(vector: Pointer) -> Value:
        total = Variable(zero)
        with program.loop(count) as at:
            total.set(total.get() + program.call("fabs", vector[at]) * lengths[at])
        return total.get() * limits[2]

    def at_least(value: Value, least: Value) -> Value:
        return least.where(value.compared("<", least), value)

    has_converged = Variable(program.index(0))
    with program.loop_while(lambda: done[0].compared("<", most - most * has_converged.get())):
        own, least, total = square(mix), at_least(unresolved(mix), limits[0]), Variable(zero)
        with program.loop(count) as row:
            squared = at_least(own - products[row] * 2 + gram[row * count + row], zero)
            b[row] = a[row] / at_least(program.call("sqrt", squared), least)
            total.set(total.get() + b[row])
        with program.loop(count) as row:
            gradient[row], mix[row] = total.get() * mix[row] - b[row], b[row] / total.get()
        done[0] += 1
        doubt = unresolved(gradient)
        longest = program.call("fabs", square(gradient)) + doubt * doubt
        has_converged.set(program.index(1).where(longest.compared("<=", limits[1]), 0))
    return program.returning(program.number(0))
