"""A round's updates as the rows of a matrix, with the operations that rules and steps need."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np
from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.arithmetic.basis import first_equals
from flray.arithmetic.stripes import Matrix, columns_of, row_of, whole

RowResult = TypeVar("RowResult")


class UpdateMatrix:
    """The general path, which computes on the updates themselves. `Span` is the fast one.

    Norms, inner products and coefficients are float64 tensors on the CPU. A method that gives one
    vector returns a matrix of one row, so that a subclass can put off computing it.
    """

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
        """The rows as a tensor, or as a `Remote` matrix if other processes hold its columns."""
        return self._matrix

    def matrix(self) -> Tensor:
        """The rows as one tensor in this process."""
        return whole(self.stored())

    def vector(self) -> Tensor:
        """The row of a matrix that has exactly one."""
        rows = self.matrix()
        assert rows.shape[0] == 1
        return rows[0]

    @property
    def width(self) -> int:
        """The length of a row."""
        return self._matrix.shape[1]

    def zeros(self) -> Tensor:
        """A zero vector of the rows' length and type, on their device."""
        return self._matrix.new_empty(self._matrix.shape[1]).zero_()

    def norms(self, centre: Tensor | None = None) -> Tensor:
        """Each row's Euclidean norm, or its distance from the vector `centre`."""
        return kernels.norms(self.stored(), centre)

    def dots(self, vector: Tensor) -> Tensor:
        """Each row's inner product with `vector`."""
        return kernels.dots(self.stored(), vector)

    def gram(self, centre: Tensor | None = None) -> Tensor:
        """The inner products of all pairs of rows, after subtracting the vector `centre`."""
        return kernels.gram(self.stored(), centre)

    def gram_around(self, row: int) -> Tensor:
        """The inner products of all pairs of rows, after subtracting this row from each."""
        return kernels.gram(self.stored(), row_of(self.stored(), row))

    def squared_distances(self) -> Tensor:
        """The squared Euclidean distances between all pairs of rows."""
        return kernels.squared_distances(self.stored())

    def each_row(self, function: Callable[..., RowResult], *settings: Hashable) -> list[RowResult]:
        """`function(row, *settings)` for each row, which must depend on nothing else.

        It is computed once for equal rows, so nobody may write into a row or into a result.
        """
        places = first_equals(rows := self.matrix()).tolist()
        results = {place: function(rows[place], *settings) for place in set(places)}
        return [results[place] for place in places]

    def columns(self, places: np.ndarray) -> "UpdateMatrix":
        """Only these columns, on the CPU. Nobody may change `places` afterwards."""
        return UpdateMatrix(columns_of(self.matrix(), places))

    def row(self, index: int) -> "UpdateMatrix":
        return UpdateMatrix(row_of(self.stored(), index)[None].clone())

    def scaled(self, factors: Tensor) -> "UpdateMatrix":
        """Each row times its own factor."""
        return UpdateMatrix(kernels.scale_rows(self.stored(), factors))

    def mixed(self, mixing: Tensor) -> "UpdateMatrix":
        """The product `mixing @ rows`. A vector of coefficients gives one row."""
        mixed = kernels.combine(self.stored(), mixing)
        return UpdateMatrix(mixed if mixing.dim() == 2 else mixed[None])

    def mean(self, weights: Tensor) -> "UpdateMatrix":
        """The weighted mean of the rows, or zero if all weights are zero."""
        return self.mixed(kernels.shares(weights))

    def trimmed_mean(self, cut: int) -> "UpdateMatrix":
        """The mean of each column without its `cut` largest and `cut` smallest values."""
        return UpdateMatrix(ranks.trimmed_mean(self.stored(), cut)[None])
