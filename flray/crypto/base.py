"""The interface that every encryption scheme implements."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from pydantic import PositiveFloat

from flray.component import Component

Ciphertext = list[np.ndarray]
"""The encryption of one chunk of a vector, as arrays of bytes."""


class Keys(NamedTuple):
    public: Any
    """For the server, which can add ciphertexts with it but not decrypt them."""
    secret: Any
    """For the clients, who encrypt and decrypt with it."""


class Adder(Protocol):
    """A running sum that keeps none of its terms."""

    def add(self, ciphertext: Ciphertext) -> None: ...

    def total(self) -> Ciphertext: ...


class Scheme(Component):
    """The base class of the choices for the config's `encryption`."""

    range: PositiveFloat = 512.0
    """Values of an update beyond this size are clipped, and the run is flagged."""
    precision: PositiveFloat = 4e-6
    """The most that rounding may change a value of the aggregate."""
    selected_only: bool = False
    """Encrypt only the updates that the defence selects. It changes the cost and no result."""


class NoEncryption(Scheme):
    """The server reads the updates."""

    name = "none"


class Cipher(Scheme):
    """Encrypts vectors that are already weighted, so that their sum too is within `range`.

    `terms` is the most ciphertexts that will be added; it must be the same on both sides.
    """

    chunk_values: ClassVar[int] = 1 << 18
    """A longer vector is cut into chunks, which the crypto pool encrypts side by side."""
    warning: ClassVar[str] = ""

    def check(self, terms: int) -> None:
        """Raise an InputError unless sums of `terms` ciphertexts decrypt correctly."""

    @abstractmethod
    def generate_keys(self) -> Keys:
        """New keys, from the operating system's randomness and never from the run's seed."""

    @abstractmethod
    def encrypt(self, secret: Any, values: np.ndarray, terms: int) -> Ciphertext: ...

    @abstractmethod
    def adder(self, public: Any) -> Adder: ...

    @abstractmethod
    def decrypt(self, secret: Any, ciphertext: Ciphertext, terms: int) -> np.ndarray:
        """The values in float64, perhaps followed by padding."""
