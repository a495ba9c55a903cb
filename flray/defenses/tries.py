"""What is the same in all of an attack's tries on one state of the server, computed once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

MOST_KEPT = 16

Same = TypeVar("Same")


class Tries:
    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, Any]] = {}

    def once(self, key: Hashable, rng: np.random.Generator, compute: Callable[[], Same]) -> Same:
        """What `compute` gives, which may read the state and draw from `rng`, but reads no update.

        The stream moves on as if it had drawn. Nobody may write into the value.
        """
        stream = rng.bit_generator
        if not isinstance(stream, np.random.PCG64):  # a plugin's own, whose state may be large
            return compute()
        before = stream.state
        key = (key, *before["state"].values(), before["has_uint32"], before["uinteger"])
        if key in self._kept:
            value, stream.state = self._kept[key]
            return value
        value = compute()
        if len(self._kept) < MOST_KEPT:
            self._kept[key] = value, stream.state
        return value
