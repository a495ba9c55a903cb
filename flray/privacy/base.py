"""Differential privacy for a client's whole data: the mechanisms that `privacy` names."""

import secrets
from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from flray.component import Component, Rate
from flray.errors import InputError
from flray.privacy.secret import KEY_BYTES, Secret
from flray.validation import canonical

LEAST_NOISE, MOST_NOISE = 1e-12, 1e6


class Privacy(Component):
    """The base class of the choices for the config's `privacy`."""


class NoPrivacy(Privacy):
    """Nothing is clipped, and no noise is added."""

    name = "none"


class GaussianMechanism(Privacy):
    """Clips each update, buffers included, and adds normal noise."""

    clip: Rate = 1.0
    """C: the longest that an update may be."""
    noise: float | None = Field(None, ge=0, le=MOST_NOISE)
    """z: the noise on each value has the deviation zC. Give this or `epsilon`. 0 is the control
    that only clips, and has no epsilon."""
    epsilon: float | None = Field(None, ge=0.01, le=1e6)
    """The privacy budget of the whole run. The least noise that keeps to it is used."""
    delta: float = Field(1e-5, ge=1e-30, lt=1)
    """Keep it well below 1 / clients.count. Over 10,000 clients the default is a tenth of that."""
    seed: int | None = Field(None, ge=0, lt=2**63)
    """Draw public noise from this and the cell's seed, the same on every machine. The model is then
    not private, and the run is flagged `epsilon_simulated`. By default the noise is secret."""
    accountant: Annotated[Literal["pld", "rdp"], BeforeValidator(canonical)] = "pld"
    """The privacy loss distribution, or Renyi divergences, whose epsilon is higher."""

    _key: bytes | None = PrivateAttr(default=None)

    def with_key(self, key: bytes) -> Self:
        """A copy with a fixed key, so that a cell can resume. The key is never in the config."""
        keyed = self.model_copy()
        keyed._key = key
        return keyed

    def secret(self, cell_seed: int) -> Secret:
        """The source of this cell's noise.

        No two cells share a secret key, since the difference of their models would have no noise.
        """
        if self.seed is not None:
            return Secret(self.seed << 64 | cell_seed)
        return Secret(self._key or secrets.token_bytes(KEY_BYTES))

    @model_validator(mode="after")
    def _can_be_accounted(self) -> Self:
        if self.noise is None and self.epsilon is None:
            raise ValueError("needs `noise`, such as 1.1, or `epsilon`, such as 8.")
        if self.noise is not None and self.epsilon is not None:
            raise ValueError("has `noise` and `epsilon`, but each decides the other. Remove one.")
        if self.noise and self.noise < LEAST_NOISE:
            raise InputError(f"must be 0, or at least {LEAST_NOISE:g}.", "noise")
        require_extra("dp_accounting", "dp-accounting")
        return self


class Central(GaussianMechanism):
    """A trusted server samples clients independently, adds their clipped updates and the noise.

    Each client takes part with chance per_round / count, and the sum is divided by per_round,
    however many came. The bound holds for that sum alone, so the defence must be `fedavg`.
    """

    name = "central"
    source = "McMahan et al. 2018"


class Local(GaussianMechanism):
    """Each client clips its update and adds the noise itself, so any defence may follow.

    Two clipped updates can be 2C apart, and the server sees who takes part: epsilon is that of
    the client who has taken part most.
    """

    name = "local"


def require_extra(module: str, package: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"needs {package}. Install it with: pip install {package} (flray's `privacy` extra)."
        )
