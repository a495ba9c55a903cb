"""A cell's noise, and the epsilon that it has spent by each round.

Their sizes follow from the config alone, so a resumed cell has nothing to restore.
"""

from functools import lru_cache

import numpy as np

from flray.attacks.threat import reads_honest
from flray.cell.cohort import Population
from flray.cell.setup import Setup
from flray.config.clients import Clients
from flray.config.privacy import central_noise
from flray.config.schema import Config
from flray.data.text import Vocabulary
from flray.privacy.accounting import epsilon_of, noise_for
from flray.privacy.base import GaussianMechanism
from flray.privacy.noise import Protection
from flray.privacy.secret import Secret

LOCAL_SENSITIVITY = 2  # in clips: how far apart two clipped updates can be


class Budget:
    def __init__(self, config: Config, privacy: GaussianMechanism) -> None:
        self._config, self._privacy = config, privacy
        self.is_central = bool(config.central_privacy)
        if central := config.central_privacy:
            self._rate, self._sensitivity = config.clients.sampled / config.clients.count, 1
            self._releases = np.arange(config.rounds + 1)
            self.noise = central_noise(config, central)
        else:
            self._rate, self._sensitivity = 1.0, LOCAL_SENSITIVITY
            clients = config.clients.model_copy(update={"speed": None})  # a plugin may not hash
            self._releases = np.arange(config.rounds + 1)
            if config.asks_uniformly:  # or else it is not known ahead whom each round asks
                self._releases = _most_rounds(clients, config.seed, config.rounds)
            self.noise = self._local_noise() if privacy.noise is None else privacy.noise
        self.deviation = self.noise * privacy.clip

    def protection(self, secret: Secret) -> Protection:
        return Protection(self._privacy.clip, 0.0 if self.is_central else self.deviation, secret)

    def spent(self, round: int) -> dict[str, float]:
        """There is no bound without noise, or if attackers read honest updates before it."""
        if not self.noise or (self.is_central and reads_honest(self._config.attack)):
            return {}
        noise, releases = self.noise / self._sensitivity, int(self._releases[round])
        # The accountant takes longer than a small round, so a long run counts ahead in steps.
        step = 10 ** max(len(str(releases)) - 2, 0)
        releases = min(-(-releases // step) * step, int(self._releases[-1]))
        return {"epsilon": epsilon_of(noise, self._rate, releases, self._privacy)}

    def __str__(self) -> str:
        privacy, rounds = self._privacy, self._config.rounds
        start = f"{privacy.title} privacy with clip {privacy.clip:g} and noise {self.noise:g}"
        if not (spent := self.spent(rounds)):
            return f"{start}: no bound"
        over = f"sampling rate {self._rate:.3g}"
        if not self.is_central:
            over = f"a client takes part in at most {self._releases[rounds]} of the rounds"
        bound = f"epsilon {spent['epsilon']:.4g} at delta {privacy.delta:g} ({over})"
        is_public = privacy.seed is not None
        return f"{start}: {bound}" + ", only simulated: the noise is public" * is_public

    def _local_noise(self) -> float:
        privacy, releases = self._privacy, max(int(self._releases[-1]), 1)
        return LOCAL_SENSITIVITY * noise_for(privacy, 1.0, releases)


def budget_of(config: Config) -> Budget | None:
    return Budget(config, config.mechanism) if config.mechanism else None


def limits_of_epsilon(setup: Setup) -> list[str]:
    """The flags that say why a model is less private than its epsilon."""
    config, data = setup.config, setup.dataset
    if not config.mechanism:
        return []
    is_scaled = data.normalized or (len(data.shape.sample) == 1 and not data.is_as_saved)
    is_fitted = is_scaled or isinstance(data.tokenizer, Vocabulary)
    raised = {
        "epsilon_simulated": config.mechanism.seed is not None,
        "epsilon_partial": is_fitted or data.units or config.task.is_fitted or config.init,
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


@lru_cache(16)
def _most_rounds(clients: Clients, seed: int, rounds: int) -> np.ndarray:
    """By each round, from 0, the most that one client has taken part in, in time or not."""
    most = np.arange(rounds + 1)
    if clients.sampled < clients.count or clients.dropout:
        population, counts = Population(clients, seed), np.zeros(clients.count, np.int64)
        for round in range(1, rounds + 1):
            present = population.cohort(population.sample(round), round, attacked=False).present
            counts[present] += 1
            most[round] = counts[present].max(initial=most[round - 1])
    return most
