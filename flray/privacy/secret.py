"""The source of the random numbers on which differential privacy rests."""

import hmac
from dataclasses import dataclass, field

import numpy as np

from flray.randomness import stream

KEY_BYTES = 32


@dataclass(frozen=True)
class Secret:
    key: bytes | int = field(repr=False)
    """Random bytes from the operating system, or a public seed, which gives no privacy."""

    def stream(self, purpose: str, round: int, client: int = 0) -> np.random.Generator:
        """A random stream that reveals nothing about the key or about any other stream."""
        if isinstance(self.key, int):
            return stream(self.key, purpose, round, client)
        seed = hmac.digest(self.key, f"{purpose} {round} {client}".encode(), "sha256")
        return np.random.default_rng(int.from_bytes(seed))
