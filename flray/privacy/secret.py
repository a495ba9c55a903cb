"""The source of the random numbers on which differential privacy rests."""

import hmac
from dataclasses import dataclass, field

import numpy as np

from flray.randomness import stream

KEY_BYTES = 32


@dataclass(frozen=True)
class Secret:
    key: bytes | int = field(repr=False)
    """From the operating system. A number is a public seed, which gives no privacy."""

    def stream(self, purpose: str, round: int, client: int = 0) -> np.random.Generator:
        """Nothing about the key or another stream follows from one."""
        if isinstance(self.key, int):
            return stream(self.key, purpose, round, client)
        seed = hmac.digest(self.key, f"{purpose} {round} {client}".encode(), "sha256")
        return np.random.default_rng(int.from_bytes(seed))
