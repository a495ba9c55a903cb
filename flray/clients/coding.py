"""Puts updates through the cell's compression, so that only what the code holds arrives."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from flray.cell.vector import VectorLayout
from flray.component import Memory, checked_vector
from flray.compression.base import Compression, CompressionContext
from flray.config.schema import Config
from flray.errors import CellError
from flray.plugins.memory import reading_only
from flray.randomness import stream

BYTES_UP = "bytes_up"
"""Among a client's metrics under compression: the size of all that it has sent."""
STATELESS = "but a code has no memory. flray keeps each client's error for it."


class Decoded(NamedTuple):
    update: Tensor
    metrics: dict[str, float]
    """The bytes that it took, and what the scheme has logged."""


@dataclass(frozen=True)
class Coder:
    """It works on the CPU, so every device gets the same bits. Buffers are sent as they are."""

    scheme: Compression
    layout: VectorLayout
    seed: int

    @classmethod
    def of(cls, config: Config, layout: VectorLayout) -> Self | None:
        return cls(config.code, layout, config.seed) if config.code else None

    def send(
        self, update: Tensor, error: Memory, round: int, client: int
    ) -> tuple[Memory, dict[str, float]]:
        """Makes `update` what the server decodes. Returns the client's next error, and metrics."""
        parameters = update[: self.layout.parameters]
        wanted = parameters.cpu() + error["lost"] if error else parameters.cpu()
        decoded, metrics = self.decoded(wanted, round, client)
        lost = wanted - decoded if self.scheme.error_feedback else None
        parameters.copy_(decoded)
        if lost is None or not _is_finite(lost):  # one overflow must not spoil the error for good
            return error, metrics
        return {"lost": lost}, metrics

    def decoded(self, update: Tensor, round: int, client: int) -> Decoded:
        """One that is not finite stays so, for the server to drop. It costs what zeros would."""
        scheme, on_cpu = self.scheme, update.detach().cpu()
        is_finite, context = _is_finite(on_cpu), self._context(round, client)
        given = on_cpu.clone() if scheme.writes_in_place else on_cpu
        with reading_only(scheme, scheme.state, scheme.writes_in_place, STATELESS):
            code = scheme.encode(given if is_finite else torch.zeros_like(given), context)
            size = self._size_of(code) + self._buffer_bytes
            # A context of its own, so that nothing reaches the server but by the code.
            decoded = scheme.decode(code, self._context(round, client))
        decoded = checked_vector(decoded, update, f"{scheme.title}.decode")
        return Decoded(decoded if is_finite else update, context.metrics | {BYTES_UP: size})

    def _size_of(self, code: object) -> int:
        arrays = Tensor | np.ndarray | np.generic
        if isinstance(code, list | tuple) and all(isinstance(part, arrays) for part in code):
            return sum(part.nbytes for part in code)
        raise CellError(
            f"{self.scheme.title}.encode must return a list or tuple of tensors and NumPy arrays, "
            "so that their bytes can be counted. Give a number a type, as in np.float32(scale)."
        )

    @property
    def _buffer_bytes(self) -> int:
        return 4 * max((place.stop for place in self.layout.buffers.values()), default=0)

    def _context(self, round: int, client: int) -> CompressionContext:
        return CompressionContext(
            round=round,
            rng=stream(self.seed, "compression", round, client),
            size=self.layout.parameters,
            layers=dict(self.layout.layers),
        )


def _is_finite(vector: Tensor) -> bool:
    return bool(np.isfinite(vector.numpy()).all())
