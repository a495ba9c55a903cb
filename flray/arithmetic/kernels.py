"""Norms, inner products and sums of a matrix's rows, in float64 and in a fixed order."""

from functools import partial
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.blocks import Block, as_block, as_float64, join_blocks, sum_blocks
from flray.arithmetic.stripes import Matrix, join_stripes, row_of, sum_stripes
from flray.errors import InputError

# The n-by-n matrices that exist at once while distances or cosines are formed and ranked.
PAIRWISE = 6
# A squared distance below this share of the squared norms has lost too many of its digits.
CANCELLATION = 1e-6
# Cosines that differ by less than this differ by rounding alone.
COSINE_ROUNDING = 1e-12


def _row_dots(block: Block, other: Block) -> Block:
    return (block * other).sum(1) if isinstance(block, Tensor) else np.vecdot(block, other)


def _in_range(squares: Tensor, updates: Matrix) -> Tensor:
    # The squares of float32 values always fit.
    if updates.dtype == torch.float64 and squares.isinf().any():
        raise InputError("are too large to square in float64. Scale them down.", "updates")
    return squares


def finite_rows(updates: Tensor) -> Tensor:
    """Which rows hold neither NaN nor infinity, on the CPU."""
    finite = sum_stripes(updates, _row_sums).isfinite()
    for row in (~finite).nonzero().flatten().tolist():  # the sum may merely have overflowed
        finite[row] = bool(updates[row].isfinite().all())
    return finite


def _row_sums(stripe: Tensor) -> Tensor:
    ones = as_block(stripe.new_ones(1), stripe).repeat(stripe.shape[1])
    return sum_blocks(stripe, lambda block, columns: block @ ones[columns], streams=True)


def norms(updates: Matrix, centre: Tensor | None = None) -> Tensor:
    """Each row's length, or its distance from the vector `centre`, in float64 on the CPU."""
    return _in_range(sum_stripes(updates, _squares, centre), updates).sqrt()


def _squares(stripe: Tensor, centre: Tensor | None = None) -> Tensor:
    origin = None if centre is None else as_block(centre, stripe)

    def squares(block: Block, columns: slice) -> Block:
        copy = as_float64(block)
        if origin is not None:
            copy -= origin[columns]
        return _row_dots(copy, copy)

    return sum_blocks(stripe, squares)


def column_squares(updates: Tensor, centre: Tensor) -> Tensor:
    """Each column's sum of squared differences from `centre`, in float64 on the updates' device."""
    squares = updates.new_empty(updates.shape[1], dtype=torch.float64)
    origin, target = as_block(centre.double(), updates), as_block(squares, updates)

    def fill(block: Block, columns: slice) -> int:
        copy = as_float64(block)
        copy -= origin[columns]
        copy *= copy
        target[columns] = copy.sum(0)
        return 0

    sum_blocks(updates, fill)
    return squares


def dots(updates: Matrix, vector: Tensor) -> Tensor:
    """Each row's inner product with `vector`, in float64 on the CPU."""
    return sum_stripes(updates, _dots, vector)


def _dots(stripe: Tensor, vector: Tensor) -> Tensor:
    other = as_block(vector.double(), stripe)
    return sum_blocks(stripe, lambda block, columns: as_float64(block) @ other[columns])


def combine(updates: Matrix, coefficients: Tensor) -> Matrix:
    """`coefficients @ updates` in float64, for a vector or a matrix of coefficients."""
    kernel = partial(combine_stripe, coefficients=coefficients.double())
    return join_stripes(updates, kernel, *coefficients.shape[:-1])


def combine_stripe(stripe: Tensor, coefficients: Tensor) -> Tensor:
    left = as_block(coefficients, stripe)
    return join_blocks(stripe, lambda block: left @ as_float64(block), *coefficients.shape[:-1])


def weighted_mean(updates: Matrix, weights: Tensor) -> Tensor:
    """The weighted mean of the rows, or zero if all weights are zero."""
    return combine(updates, shares(weights))


def shares(weights: Tensor) -> Tensor:
    """`weights` in float64 with a sum of 1, unless all are zero."""
    return weights.double() / (weights.double().sum() if weights.any() else 1)


def scale_rows(updates: Matrix, factors: Tensor) -> Matrix:
    """Each row times its factor, which may be too small for float32."""
    return join_stripes(updates, partial(_scale, factors=factors.double()), len(updates))


def _scale(stripe: Tensor, factors: Tensor) -> Tensor:
    column = as_block(factors[:, None], stripe)
    return join_blocks(stripe, lambda block: column * block, len(stripe))


def gram(updates: Matrix, centre: Tensor | None = None) -> Tensor:
    """The rows' inner products after subtracting the vector `centre`, in float64 on the CPU."""
    return _in_range(sum_stripes(updates, _gram, centre), updates)


def _gram(stripe: Tensor, centre: Tensor | None = None, rows: list[int] | None = None) -> Tensor:
    origin = None if centre is None else as_block(centre, stripe)

    def product(block: Block, columns: slice) -> Block:
        copy = as_float64(block if rows is None else block[rows])
        if origin is not None:
            copy -= origin[columns]
        return copy @ copy.T  # NumPy sees the symmetry and computes one half

    return sum_blocks(stripe, product)


def cosines(updates: Tensor, centre: Tensor | None = None) -> Tensor:
    """All pairwise cosines as seen from `centre`, in float64 on the CPU; 0 with a zero row."""
    return cosines_from(gram(updates, centre))


def cosines_from(products: Tensor) -> Tensor:
    """All pairwise cosines from a Gram matrix."""
    lengths = products.diagonal().sqrt()
    scale = lengths[:, None] * lengths
    return torch.where(scale > 0, products / scale, 0.0).clamp_(-1, 1)


def cosine_after(square: float, along: float, step_square: float) -> float:
    """The cosine of v and v + s, given |v|^2, the inner product of v and s, and |s|^2."""
    lengths = sqrt(max(square + 2 * along + step_square, 0) * square)
    return min(max((square + along) / lengths, -1.0), 1.0) if lengths else 0.0


def squared_distances(updates: Matrix) -> Tensor:
    """All pairwise squared distances, in float64 on the CPU.

    A Gram matrix gives them fast, but loses digits where two rows are close relative to their
    norms. Such pairs are computed again, centred on one of those rows, until none is left.
    """
    distances, doubtful = _distances_from(sum_stripes(updates, _gram))
    while doubtful.any():
        centre = int(doubtful.sum(dim=1).argmax())
        rows = torch.cat([torch.tensor([centre]), doubtful[centre].nonzero().flatten()])
        of_these = partial(_gram, rows=rows.tolist())
        again, still = _distances_from(sum_stripes(updates, of_these, row_of(updates, centre)))
        pairs = (rows[:, None], rows)
        distances[pairs] = torch.where(doubtful[pairs], again, distances[pairs])
        doubtful[pairs] &= still
    return distances


def _distances_from(products: Tensor) -> tuple[Tensor, Tensor]:
    lengths = products.diagonal()[:, None] + products.diagonal()
    distances = (lengths - products - products.T).nan_to_num_(torch.inf, torch.inf, torch.inf)
    distances = torch.minimum(distances, distances.T).clamp_(min=0).fill_diagonal_(0)
    doubtful = (distances < CANCELLATION * lengths) & lengths.isfinite()
    return distances, doubtful.fill_diagonal_(False)


def sign_sums(updates: Tensor) -> Tensor:
    """Per coordinate, the number of positive values minus the number of negative ones."""
    return join_blocks(updates, lambda block: (block > 0).sum(0) - (block < 0).sum(0))


def clip_factors(lengths: Tensor, bound: Tensor | float) -> Tensor:
    """What to multiply each row by so that none is longer than `bound`."""
    return torch.where(lengths > bound, bound / lengths, 1.0)


def random_columns(updates: Tensor, count: int, rng: np.random.Generator) -> np.ndarray:
    """A copy of `count` columns drawn without replacement, or of all if there are fewer."""
    drawn = np.sort(rng.choice(updates.shape[1], min(count, updates.shape[1]), replace=False))
    return updates[:, torch.from_numpy(drawn).to(updates.device)].cpu().numpy()


def add_noise(update: Tensor, deviation: float, rng: np.random.Generator) -> Tensor:
    """`update` plus Gaussian noise, drawn on the CPU so that every device gets the same."""
    if not deviation:
        return update
    return update + torch.from_numpy(rng.normal(0, deviation, len(update))).to(update)
