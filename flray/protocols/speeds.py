"""How fast the clients are, in simulated time."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from flray.component import Component


class Speed(Component):
    """Gives each client a speed, in local steps per simulated second, for the whole run."""

    @abstractmethod
    def draw(self, clients: int, rng: np.random.Generator) -> Sequence[float] | np.ndarray:
        """A speed above zero for each of so many clients, in the order of their ids."""


class EqualSpeed(Speed):
    """Every client takes one step in a simulated second."""

    name = "equal"

    def draw(self, clients: int, rng: np.random.Generator) -> np.ndarray:
        return np.ones(clients)


class LognormalSpeed(Speed):
    """Each speed is exp(sigma z), with z standard normal: the median is one step in a second."""

    name = "lognormal"

    sigma: float = Field(1.0, ge=0, le=10)
    """At 1, a sixth of the clients are over 2.7 times as slow as the median."""

    def draw(self, clients: int, rng: np.random.Generator) -> np.ndarray:
        return rng.lognormal(0, self.sigma, clients)
