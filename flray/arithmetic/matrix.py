"""A round's vectors, through the operations that rules and steps need.

`UpdateMatrix` is the general path, on a matrix. `Span` is the fast one: it gives the same answers
from a few coefficients.
"""

from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.arithmetic.stripes import Matrix, row_of, whole


class UpdateMatrix:
    """Lengths, products and coefficients are float64 on the CPU."""

    _matrix: Matrix = None

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix

    def __len__(self) -> int:
        return len(self._matrix)

    @property
    def is_stored(self) -> bool:
        """Whether the rows exist as numbers that may be read, so that `stored` costs nothing."""
        return self._matrix is not None

    def stored(self) -> Matrix:
        """Wherever its stripes lie."""
        return self._matrix

    def matrix(self) -> Tensor:
        """All of it, in this process."""
        return whole(self.stored())

    def formed(self) -> "UpdateMatrix":
        """The same rows as a matrix, if they may be read. Otherwise they stay as they are."""
        return UpdateMatrix(self.stored())

    def vector(self) -> Tensor:
        """The only row."""
        (only,) = self.matrix()
        return only

    def zeros(self) -> Tensor:
        """A vector of the rows' length and type, on their device."""
        return self._matrix.new_empty(self._matrix.shape[1]).zero_()

    def norms(self, centre: Tensor | None = None) -> Tensor:
        return kernels.norms(self.stored(), centre)

    def dots(self, vector: Tensor) -> Tensor:
        return kernels.dots(self.stored(), vector)

    def gram(self, centre: Tensor | None = None) -> Tensor:
        """The inner products of the rows, each less the vector `centre`."""
        return kernels.gram(self.stored(), centre)

    def gram_around(self, row: int) -> Tensor:
        """The inner products of the rows, each less this one."""
        return kernels.gram(self.stored(), row_of(self.stored(), row))

    def squared_distances(self) -> Tensor:
        return kernels.squared_distances(self.stored())

    def row(self, index: int) -> "UpdateMatrix":
        return UpdateMatrix(row_of(self.stored(), index)[None].clone())

    def scaled(self, factors: Tensor) -> "UpdateMatrix":
        return UpdateMatrix(kernels.scale_rows(self.stored(), factors))

    def mixed(self, mixing: Tensor) -> "UpdateMatrix":
        """`mixing @ rows`. A vector of coefficients gives one row."""
        mixed = kernels.combine(self.stored(), mixing)
        return UpdateMatrix(mixed if mixing.dim() == 2 else mixed[None])

    def mean(self, weights: Tensor) -> "UpdateMatrix":
        return self.mixed(kernels.shares(weights))

    def trimmed_mean(self, cut: int) -> "UpdateMatrix":
        return UpdateMatrix(ranks.trimmed_mean(self.stored(), cut)[None])
