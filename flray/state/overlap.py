"""Refuses tensors in a state that share memory, since a copy of the state would part them."""

from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from torch import Tensor

from flray.errors import CellError

Array = Tensor | np.ndarray


def sameness(value: Any) -> Hashable:
    """Equal for one object, and for two views of exactly the same values."""
    if isinstance(value, Tensor) and not value.is_sparse and value.numel():
        return value.data_ptr(), value.shape, value.stride(), value.dtype
    if isinstance(value, np.ndarray) and value.size:
        return value.ctypes.data, value.shape, value.strides, value.dtype.str
    return id(value)


def refuse_overlap(arrays: Sequence[Array]) -> None:
    """Of arrays that are not the same. Other rows or columns of one matrix do not overlap."""
    reaching: list[tuple[int, Array]] = []
    for (start, end), array in sorted(((_bounds(a), a) for a in arrays), key=lambda e: e[0]):
        reaching = [(until, other) for until, other in reaching if until > start]
        if any(np.shares_memory(_layout(array), _layout(other)) for _, other in reaching):
            raise CellError(
                "two tensors or arrays in a plugin's state share memory, which a checkpoint would "
                "part. Keep only one of them in `self.state` and index it, or keep a `.clone()`."
            )
        reaching.append((end, array))


def _bounds(array: Array) -> tuple[int, int]:
    if isinstance(array, Tensor) and not array.is_sparse and array.is_contiguous():
        return array.data_ptr(), array.data_ptr() + array.nbytes
    return byte_bounds(_layout(array))


def _layout(array: Array) -> np.ndarray:
    """An array at the same addresses, never to be read: they may be a GPU's."""
    if isinstance(array, np.ndarray):
        return array
    if array.is_sparse or not array.numel():
        return np.empty(0)
    size = array.element_size()
    interface = {"data": (array.data_ptr(), True), "typestr": f"|V{size}", "version": 3}
    interface |= {"shape": tuple(array.shape), "strides": tuple(size * s for s in array.stride())}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
