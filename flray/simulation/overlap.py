"""Refuses tensors in a state that share memory, since a copy of the state would part them."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds
from torch import Tensor

from flray.errors import CellError


def refuse_overlap(arrays: Sequence[Tensor | np.ndarray]) -> None:
    """Of distinct objects. Other rows or columns of one matrix do not overlap."""
    if len(arrays) < 2:
        return
    layouts = (each for each in map(_layout, arrays) if each.size)
    reaching: list[tuple[int, np.ndarray]] = []
    for (start, end), array in sorted(((byte_bounds(a), a) for a in layouts), key=lambda e: e[0]):
        reaching = [(until, other) for until, other in reaching if until > start]
        if any(np.shares_memory(array, other) for _, other in reaching):
            raise CellError(
                "two tensors or arrays in a plugin's state share memory, which a checkpoint would "
                "part. Keep only one of them in `self.state` and index it, or keep a `.clone()`."
            )
        reaching.append((end, array))


def _layout(array: Tensor | np.ndarray) -> np.ndarray:
    """An array at the same addresses, never to be read: they may be a GPU's."""
    if isinstance(array, np.ndarray):
        return array
    if array.is_sparse or not array.numel():
        return np.empty(0)
    size = array.element_size()
    interface = {"data": (array.data_ptr(), True), "typestr": f"|V{size}", "version": 3}
    interface |= {"shape": tuple(array.shape), "strides": tuple(size * s for s in array.stride())}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
