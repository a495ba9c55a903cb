"""A fast path for `UpdateMatrix`: each row is kept as its coefficients in a few basis vectors.

Scaling and mixing the rows then multiplies small matrices, and their distances follow from the
basis's Gram matrix. So a chain of steps copies no update, and an attack tries another strength
without reading the updates again. Where cancellation would lose too many digits, the rows are
computed ("formed") after all, and the general path gives the answer.

Under `two_server` the basis is secret-shared. It gives inner products and sums but cannot be read,
and a rule runs on that in the same way.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.arithmetic.blocks import uses_numpy
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.stripes import Matrix, are_equal, join_stripes, some_columns

LEAST_VALUES = 1 << 18  # a smaller matrix is mixed sooner than a span is set up
MOST_ROWS = 1000
LEAST_WIDTH = 8  # columns for each row: below that, the coefficients are no smaller than the rows
CHEAP_GRAM_ROWS = 32  # up to here a Gram matrix costs no more than the norms alone
SAMPLED_COLUMNS = 64
# A squared norm below this share of its terms' squares has fewer digits left than float32 has.
CANCELLATION = 1e-9
FLOAT32_FACTORS = 1e-20, 1e20


def suits_a_span(matrix: Matrix) -> bool:
    """Whether the coefficients would be much smaller than the rows, and precise enough."""
    count, width = matrix.shape
    return matrix.dtype == torch.float32 and count <= min(MOST_ROWS, width // LEAST_WIDTH)


def span_if_faster(updates: UpdateMatrix) -> UpdateMatrix:
    """The same updates, as a `Span` if that makes mixing them faster."""
    if not updates.is_stored or prod(updates.stored().shape) < LEAST_VALUES:
        return updates
    return Span.of(updates.stored()) if suits_a_span(updates.stored()) else updates


class Basis(ABC):
    """The vectors whose weighted sums are the rows of a `Span`."""

    units: np.ndarray
    """Each vector's own coefficients. Equal vectors all refer to the first, so they stay equal."""

    @property
    @abstractmethod
    def gram(self) -> np.ndarray: ...

    @property
    def lengths(self) -> np.ndarray:
        return np.sqrt(self.gram.diagonal())

    @abstractmethod
    def dots(self, vector: Tensor) -> np.ndarray: ...

    @abstractmethod
    def zeros(self) -> Tensor: ...

    @abstractmethod
    def form(self, distinct: np.ndarray, copies: np.ndarray) -> Matrix:
        """Computes the rows whose coefficients are `distinct[copies]`."""


class StoredBasis(Basis):
    """A basis whose vectors are the rows of a matrix that can be read."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        sample = some_columns(matrix, SAMPLED_COLUMNS).numpy()
        firsts, groups = _groups(row.tobytes() for row in sample)
        places = firsts[groups]
        alike = np.flatnonzero(places != np.arange(len(matrix)))
        different = alike[~are_equal(matrix, [(int(row), int(places[row])) for row in alike])]
        places[different] = different
        self.units = np.eye(len(matrix))[places]

    @cached_property
    def gram(self) -> np.ndarray:
        return kernels.gram(self.matrix).numpy()

    @cached_property
    def lengths(self) -> np.ndarray:
        if len(self.matrix) <= CHEAP_GRAM_ROWS:
            return super().lengths
        return kernels.norms(self.matrix).numpy()

    def dots(self, vector: Tensor) -> np.ndarray:
        return kernels.dots(self.matrix, vector).numpy()

    def zeros(self) -> Tensor:
        return UpdateMatrix(self.matrix).zeros()

    def form(self, distinct: np.ndarray, copies: np.ndarray) -> Matrix:
        kernel = partial(_form, distinct=distinct, copies=copies)
        return join_stripes(self.matrix, kernel, len(copies))


class Span(UpdateMatrix):
    """The matrix `coefficients @ basis`, whose rows are computed only if somebody reads them."""

    def __init__(self, basis: Basis, coefficients: np.ndarray) -> None:
        self.basis, self.coefficients = basis, coefficients
        # A row whose terms cancel is mostly rounding error. Once a rule has measured the formed
        # rows, it must get those same rows when it scales them up.
        self._cancels = False

    @classmethod
    def of(cls, matrix: Matrix) -> "Span":
        basis = StoredBasis(matrix)
        return cls(basis, basis.units)

    def __len__(self) -> int:
        return len(self.coefficients)

    def stored(self) -> Matrix:
        return self._formed

    def materialized(self) -> UpdateMatrix:
        return super().materialized() if isinstance(self.basis, StoredBasis) else self

    def zeros(self) -> Tensor:
        return self.basis.zeros()

    def norms(self, centre: Tensor | None = None) -> Tensor:
        distinct, copies = self._distinct
        terms = np.abs(distinct) @ self.basis.lengths
        if centre is None and self._is_unmixed:
            return torch.from_numpy(terms[copies])
        squares = np.vecdot(distinct @ self.basis.gram, distinct)
        if centre is not None:
            length = float(kernels.norms(centre[None]))
            squares += length**2 - 2 * distinct @ self.basis.dots(centre)
            terms += length
        if self._must_form((squares < CANCELLATION * terms**2).any()):
            return super().norms(centre)
        return torch.from_numpy(np.sqrt(squares.clip(min=0))[copies])

    def dots(self, vector: Tensor) -> Tensor:
        if self._cancels:
            return super().dots(vector)
        distinct, copies = self._distinct
        return torch.from_numpy((distinct @ self.basis.dots(vector))[copies])

    def gram(self, centre: Tensor | None = None) -> Tensor:
        distinct, copies = self._distinct
        products, terms = self._products(distinct)
        if centre is not None:
            along, square = distinct @ self.basis.dots(centre), float(kernels.gram(centre[None]))
            products, terms = products - (along[:, None] + along) + square, terms + square
        if self._must_form((products.diagonal() < CANCELLATION * terms).any()):
            return super().gram(centre)
        np.fill_diagonal(products, products.diagonal().clip(min=0))
        return torch.from_numpy(products[copies[:, None], copies])

    def gram_around(self, row: int) -> Tensor:
        distinct, copies = self._distinct
        products, terms = self._products(distinct - self.coefficients[row])
        if self._must_form((products.diagonal() < CANCELLATION * terms).any()):
            return super().gram_around(row)
        return torch.from_numpy(products[copies[:, None], copies])

    def squared_distances(self) -> Tensor:
        distinct, copies = self._distinct
        products, terms = self._products(distinct)
        squares = products.diagonal()
        distances = squares[:, None] + squares - (products + products.T)
        is_doubtful = distances < CANCELLATION * (terms[:, None] + terms)
        if self._must_form(is_doubtful.sum() > is_doubtful.diagonal().sum()):
            return super().squared_distances()
        return torch.from_numpy(distances.clip(min=0)[copies[:, None], copies])

    def row(self, index: int) -> UpdateMatrix:
        return Span(self.basis, self.coefficients[index, None])

    def scaled(self, factors: Tensor) -> UpdateMatrix:
        if self._cancels:
            return super().scaled(factors)
        return Span(self.basis, factors.numpy()[:, None] * self.coefficients)

    def mixed(self, mixing: Tensor) -> UpdateMatrix:
        if self._cancels:
            return super().mixed(mixing)
        return Span(self.basis, np.atleast_2d(mixing.numpy()) @ self.coefficients)

    def trimmed_mean(self, cut: int) -> UpdateMatrix:
        distinct, copies = self._distinct
        counts = np.bincount(copies)
        if counts.max() >= len(self) - cut:  # so many copies of one row fill the middle ranks
            return Span(self.basis, distinct[counts.argmax(), None])
        sizes = np.abs(distinct[distinct != 0])
        fits = ((FLOAT32_FACTORS[0] < sizes) & (sizes < FLOAT32_FACTORS[1])).all()
        if not (fits and isinstance(self.basis, StoredBasis) and uses_numpy(self.basis.matrix)):
            return super().trimmed_mean(cut)
        mixing = self.coefficients.astype(np.float32)
        return UpdateMatrix(ranks.trimmed_mean(self.basis.matrix, cut, mixing)[None])

    def _must_form(self, is_doubtful: np.bool_) -> bool:
        """Whether to take the general path, which secret-shared rows never can."""
        must = bool(is_doubtful) and isinstance(self.basis, StoredBasis)
        self._cancels |= must
        return must

    def _products(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows' Gram matrix, and what their squared norms would be without cancellation."""
        products = coefficients @ self.basis.gram @ coefficients.T
        return products, (np.abs(coefficients) @ np.sqrt(self.basis.gram.diagonal())) ** 2

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows of coefficients, and each row's index among them."""
        firsts, copies = _groups(row.tobytes() for row in self.coefficients)
        return self.coefficients[firsts], copies

    @property
    def _is_unmixed(self) -> bool:
        return bool((np.count_nonzero(self.coefficients, axis=1) <= 1).all())

    @cached_property
    def _formed(self) -> Matrix:
        return self.basis.form(*self._distinct)


def _form(stripe: Tensor, distinct: np.ndarray, copies: np.ndarray) -> Tensor:
    is_mix = np.count_nonzero(distinct, axis=1) > 1
    if is_mix.any():
        mixes = kernels.combine_stripe(stripe, torch.from_numpy(distinct[is_mix]))
    if is_mix.all() and len(distinct) == len(copies):
        return mixes
    formed, places = stripe.new_empty(len(copies), stripe.shape[1]), is_mix.cumsum() - 1
    for row, copy in zip(formed, copies, strict=True):
        source = int(np.abs(distinct[copy]).argmax())
        if is_mix[copy]:
            row.copy_(mixes[places[copy]])
        elif (factor := distinct[copy, source]) == 1:
            row.copy_(stripe[source])
        else:
            row.copy_(stripe[source].double().mul_(factor))
    return formed


def _groups(keys: Iterable[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """The first position of each distinct key, and each key's index among the distinct ones."""
    numbers: dict[Hashable, int] = {}
    firsts: list[int] = []
    groups = []
    for place, key in enumerate(keys):
        if key not in numbers:
            numbers[key] = len(firsts)
            firsts.append(place)
        groups.append(numbers[key])
    return np.array(firsts), np.array(groups)
