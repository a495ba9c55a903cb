"""Matrix operations that rules share: blockwise, in float64 where it matters, in a fixed order.

On the CPU, column blocks that fit the cache go to a few threads, as NumPy arrays. The blocks
depend on the matrix's shape alone and are combined in order, and BLAS may not split them further,
so the thread count never changes a result. On a GPU the blocks are tensors.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from flray.errors import InputError

Block = Any  # an array or a tensor: work on it uses only what both can do

CPU_BLOCK_VALUES = 1 << 18
GPU_BLOCK_VALUES = 1 << 24
LEAST_BLOCK_WIDTH = 256
BLOCKS_PER_TASK = 2
THREADS = min(os.cpu_count() or 1, 8)
# The n-by-n matrices that exist at once while distances or cosines are formed and ranked.
PAIRWISE = 6
# A squared distance below this share of the squared norms has lost too many of its digits.
CANCELLATION = 1e-6
# Cosines that differ by less than this differ by rounding alone.
COSINE_ROUNDING = 1e-12

_blas_lock = RLock()
_thread_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy's products inside round alike on any core count, and do not fight our threads."""
    with _blas_lock, _thread_pools().limit(limits=1, user_api="blas"):  # the limit is process-wide
        yield


def _sum_blocks(updates: Tensor, work: Callable[[Block, slice], Block]) -> Tensor:
    """The sum of `work(block, its columns)` over all blocks of columns, on the CPU."""
    matrix, (count, length) = _beside(updates, updates), updates.shape
    values = CPU_BLOCK_VALUES if _uses_numpy(updates) else GPU_BLOCK_VALUES
    width = max(values // max(count, 1), LEAST_BLOCK_WIDTH)
    blocks = [slice(start, start + width) for start in range(0, length, width)]
    tasks = [blocks[at : at + BLOCKS_PER_TASK] for at in range(0, len(blocks), BLOCKS_PER_TASK)]

    def run(task: list[slice]) -> Block:
        with np.errstate(over="ignore", invalid="ignore"):
            return sum(work(matrix[:, columns], columns) for columns in task)

    threaded = _uses_numpy(updates) and len(tasks) > 1
    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        return torch.as_tensor(sum(_in_threads(run, tasks) if threaded else map(run, tasks))).cpu()


def _in_threads(run: Callable[[Any], Block], tasks: list[Any]) -> Iterator[Block]:
    """As `map`, with few results held at a time."""
    with ThreadPoolExecutor(THREADS) as pool:
        running: deque[Future[Block]] = deque()
        for task in tasks:
            running.append(pool.submit(run, task))
            if len(running) > 2 * THREADS:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _join_blocks(updates: Tensor, work: Callable[[Block], Block], *rows: int) -> Tensor:
    """`work` on each block of columns, side by side, in the updates' type and on their device."""
    joined = updates.new_empty(*rows, updates.shape[1])
    target = _beside(joined, updates)

    def fill(block: Block, columns: slice) -> int:
        target[..., columns] = work(block)
        return 0

    _sum_blocks(updates, fill)
    return joined


def _uses_numpy(updates: Tensor) -> bool:
    return updates.is_cpu


def _beside(values: Tensor, updates: Tensor) -> Block:
    """`values` in the form that the blocks of `updates` have."""
    moved = values.detach().to(updates.device)
    return moved.numpy() if _uses_numpy(updates) else moved


def _wide(block: Block) -> Block:
    """A float64 copy."""
    if isinstance(block, Tensor):
        return block.to(torch.float64, copy=True)
    return block.astype(np.float64)


def _row_dots(block: Block, other: Block) -> Block:
    return (block * other).sum(1) if isinstance(block, Tensor) else np.vecdot(block, other)


def _sorted_columns(block: Block) -> Block:
    """Each column in ascending order, as a row."""
    if isinstance(block, Tensor):
        return block.T.sort(dim=1).values
    columns = block.T.copy()
    columns.sort()  # NumPy's vectorised sort is several times faster than torch's
    return columns


def _middle_mean(ordered: Block, cut: int) -> Block:
    kept = ordered[:, cut : ordered.shape[1] - cut]
    if isinstance(kept, Tensor):
        return kept.double().mean(dim=1)
    if kept.shape[1] <= 2:
        return _wide(kept[:, 0]) / 2 + _wide(kept[:, -1]) / 2
    return _wide(kept) @ np.ones(kept.shape[1]) / kept.shape[1]  # faster than many short sums


def _in_range(squares: Tensor, updates: Tensor) -> Tensor:
    # The squares of float32 values always fit.
    if updates.dtype == torch.float64 and squares.isinf().any():
        raise InputError("are too large to square in float64. Scale them down.", "updates")
    return squares


def finite_rows(updates: Tensor) -> Tensor:
    """Which rows hold neither NaN nor infinity, on the CPU."""
    finite = updates.sum(dim=1).isfinite().cpu()
    for row in (~finite).nonzero().flatten().tolist():  # the sum may merely have overflowed
        finite[row] = bool(updates[row].isfinite().all())
    return finite


def norms(updates: Tensor, centre: Tensor | None = None) -> Tensor:
    """Each row's length, or its distance from the vector `centre`, in float64 on the CPU."""
    origin = None if centre is None else _beside(centre, updates)

    def squares(block: Block, columns: slice) -> Block:
        wide = _wide(block)
        if origin is not None:
            wide -= origin[columns]
        return _row_dots(wide, wide)

    return _in_range(_sum_blocks(updates, squares), updates).sqrt()


def dots(updates: Tensor, vector: Tensor) -> Tensor:
    """Each row's inner product with `vector`, in float64 on the CPU."""
    other = _beside(vector.double(), updates)
    return _sum_blocks(updates, lambda block, columns: _wide(block) @ other[columns])


def combine(updates: Tensor, coefficients: Tensor) -> Tensor:
    """`coefficients @ updates` in float64, for a vector or a matrix of coefficients."""
    left = _beside(coefficients.double(), updates)
    return _join_blocks(updates, lambda block: left @ _wide(block), *coefficients.shape[:-1])


def weighted_mean(updates: Tensor, weights: Tensor) -> Tensor:
    """The mean of nobody, where all weights are zero, is the zero update."""
    return combine(updates, shares(weights))


def shares(weights: Tensor) -> Tensor:
    """`weights` in float64 with a sum of 1, unless all are zero."""
    return weights.double() / (weights.double().sum() if weights.any() else 1)


def scale_rows(updates: Tensor, factors: Tensor) -> Tensor:
    """Each row times its factor, which may be too small for float32."""
    column = _beside(factors.double()[:, None], updates)
    return _join_blocks(updates, lambda block: column * block, len(updates))


def gram(updates: Tensor, centre: Tensor | None = None) -> Tensor:
    """The inner products of the rows, each less the vector `centre`, in float64 on the CPU."""
    return _in_range(_gram(updates, centre), updates)


def _gram(updates: Tensor, centre: Tensor | None = None, rows: list[int] | None = None) -> Tensor:
    origin = None if centre is None else _beside(centre, updates)

    def product(block: Block, columns: slice) -> Block:
        wide = _wide(block if rows is None else block[rows])
        if origin is not None:
            wide -= origin[columns]
        return wide @ wide.T  # NumPy sees the symmetry and computes one half

    return _sum_blocks(updates, product)


def cosines(updates: Tensor, centre: Tensor | None = None) -> Tensor:
    """All pairwise cosines as seen from `centre`, in float64 on the CPU; 0 with a zero row."""
    products = gram(updates, centre)
    lengths = products.diagonal().sqrt()
    scale = lengths[:, None] * lengths
    return torch.where(scale > 0, products / scale, 0.0).clamp_(-1, 1)


def squared_distances(updates: Tensor) -> Tensor:
    """All pairwise squared distances, in float64 on the CPU.

    A Gram matrix gives them fast, but cancels where two rows are close for their length. Such
    pairs are computed again around one of their own, until none is left.
    """
    distances, doubtful = _distances_from(_gram(updates))
    while doubtful.any():
        centre = int(doubtful.sum(dim=1).argmax())
        rows = torch.cat([torch.tensor([centre]), doubtful[centre].nonzero().flatten()])
        again, still = _distances_from(_gram(updates, updates[centre], rows.tolist()))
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


def trimmed_mean(updates: Tensor, cut: int) -> Tensor:
    """Per coordinate, the mean of what is left without the `cut` largest and smallest."""
    return _join_blocks(updates, lambda block: _middle_mean(_sorted_columns(block), cut))


def median(updates: Tensor) -> Tensor:
    """Per coordinate; of an even count, the mean of the middle two."""
    return trimmed_mean(updates, (len(updates) - 1) // 2)


def mean_around_median(updates: Tensor, rows: list[int], keep: int) -> Tensor:
    """Per coordinate of these rows, the mean of the `keep` values nearest to their median.

    Of two values equally near, the lower is taken.
    """
    spare = len(rows) - keep
    ranks = _beside(torch.arange(len(rows)), updates)

    def nearest(block: Block) -> Block:
        ordered = _wide(_sorted_columns(block[rows]))
        middle = _middle_mean(ordered, (len(rows) - 1) // 2)[:, None]
        # They are neighbours in the order: slide a window up while that brings it nearer.
        first = (middle - ordered[:, :spare] > ordered[:, keep:] - middle).sum(1)[:, None]
        return (ordered * ((first <= ranks) & (ranks < first + keep))).sum(1) / keep

    return _join_blocks(updates, nearest)


def sign_sums(updates: Tensor) -> Tensor:
    """Per coordinate, the number of positive values less the number of negative ones."""
    return _join_blocks(updates, lambda block: (block > 0).sum(0) - (block < 0).sum(0))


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
