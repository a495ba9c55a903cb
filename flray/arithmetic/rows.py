"""A round's vectors, through the operations that rules and steps need.

`Rows` is the general path, on a matrix. `Span` is the fast one: it gives the same answers from a
few coefficients.
"""

from torch import Tensor

from flray.arithmetic import kernels, ranks


class Rows:
    """Lengths, products and coefficients are float64 on the CPU."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix

    def __len__(self) -> int:
        return len(self._matrix)

    def matrix(self) -> Tensor:
        return self._matrix

    def vector(self) -> Tensor:
        """The only row."""
        (only,) = self.matrix()
        return only

    def zeros(self) -> Tensor:
        """A vector of the rows' length and type, on their device."""
        return self._matrix.new_zeros(self._matrix.shape[1])

    def norms(self, centre: Tensor | None = None) -> Tensor:
        return kernels.norms(self.matrix(), centre)

    def dots(self, vector: Tensor) -> Tensor:
        return kernels.dots(self.matrix(), vector)

    def gram_around(self, row: int) -> Tensor:
        """The inner products of the rows, each less this one."""
        return kernels.gram(self.matrix(), self.matrix()[row])

    def squared_distances(self) -> Tensor:
        return kernels.squared_distances(self.matrix())

    def row(self, index: int) -> "Rows":
        return Rows(self.matrix()[index, None].clone())

    def scaled(self, factors: Tensor) -> "Rows":
        return Rows(kernels.scale_rows(self.matrix(), factors))

    def mixed(self, mixing: Tensor) -> "Rows":
        """`mixing @ rows`. A vector of coefficients gives one row."""
        mixed = kernels.combine(self.matrix(), mixing)
        return Rows(mixed if mixing.dim() == 2 else mixed[None])

    def mean(self, weights: Tensor) -> "Rows":
        return self.mixed(kernels.shares(weights))

    def trimmed_mean(self, cut: int) -> "Rows":
        return Rows(ranks.trimmed_mean(self.matrix(), cut)[None])
