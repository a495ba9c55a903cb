"""Privacy accounting with dp-accounting: the epsilon of a noise, and the noise for an epsilon."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import ROUND_CEILING, Context
from functools import lru_cache
from math import sqrt
from typing import Any

import numpy as np

from flray.errors import InputError
from flray.privacy.base import MOST_NOISE, GaussianMechanism

DIGITS = Context(prec=4, rounding=ROUND_CEILING)
"""A noise is rounded up, so that it can be typed again and is the same on every machine."""
LEAST_PLD_NOISE, LEAST_PLD_DELTA = (
    0.05,
    1e-12,
)  # below these it overflows, or gives only rounding error


def epsilon_of(noise: float, rate: float, releases: int, privacy: GaussianMechanism) -> float:
    """The epsilon spent by `releases` uses of the Gaussian mechanism.

    `noise` is the noise multiplier, and `rate` a client's chance to take part in each use.
    """
    return _epsilon(noise, rate, releases, privacy.delta, privacy.accountant)


def check_reachable(privacy: GaussianMechanism, releases: int) -> None:
    if privacy.epsilon and epsilon_of(MOST_NOISE, 1.0, releases, privacy) > privacy.epsilon:
        raise InputError(
            f"is {privacy.epsilon:g}, which no noise reaches at delta {privacy.delta:g}. Raise one "
            "of them.",
            "privacy.epsilon",
        )


def noise_for(privacy: GaussianMechanism, rate: float, releases: int) -> float:
    """The least noise multiplier that keeps to the mechanism's `epsilon`."""
    return _noise(privacy.epsilon, rate, releases, privacy.delta, privacy.accountant)


@lru_cache(4096)
def _epsilon(noise: float, rate: float, releases: int, delta: float, accountant: str) -> float:
    """Both accountants give upper bounds, and where the PLD's arithmetic fails it gives inf."""
    from dp_accounting.rdp import compute_epsilon

    if not releases:
        return 0.0
    if rate == 1:  # Gaussians compose to one
        noise, releases = noise / sqrt(releases), 1
    orders, divergences = _divergences(noise, rate)
    with _quiet(), np.errstate(all="ignore"):
        found = float(compute_epsilon(orders, releases * divergences, delta)[0])
        if accountant == "pld" and found and noise >= LEAST_PLD_NOISE and delta >= LEAST_PLD_DELTA:
            composed = _losses(noise, rate).self_compose(releases)
            found = min(found, float(composed.get_epsilon_for_delta(delta)))
    return found


@lru_cache(256)
def _noise(epsilon: float, rate: float, releases: int, delta: float, accountant: str) -> float:
    from scipy.optimize import brentq

    def excess(exponent: float) -> float:
        return _epsilon(10**exponent, rate, releases, delta, accountant) / epsilon - 1

    # The PLD is slow, so its search starts from Renyi's noise.
    high = np.log10(MOST_NOISE)
    low = -4.0
    if accountant == "pld":
        high = low = np.log10(_noise(epsilon, rate, releases, delta, "rdp"))
        while excess(low) < 0:
            high, low = low, low - 0.1
    exponent = high if excess(high) >= 0 else brentq(excess, low, high, xtol=1e-6)
    noise = DIGITS.create_decimal(float(10**exponent))
    while _epsilon(float(noise), rate, releases, delta, accountant) > epsilon:
        noise = DIGITS.next_plus(noise)
    return float(noise)


@lru_cache(256)
def _divergences(noise: float, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The orders and Renyi divergences of one release. Those of several releases add up."""
    from dp_accounting.rdp import RdpAccountant

    with _quiet():
        accountant = RdpAccountant().compose(_event(noise, rate))
    return accountant.orders, np.abs(accountant.rdp)  # one rounded below 0 would give epsilon 0


@lru_cache(8)
def _losses(noise: float, rate: float) -> Any:
    """The privacy loss distribution of one release, rounded up on a grid that suits its spread."""
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    spread = sqrt(np.log1p(rate**2 * np.expm1(noise**-2)))
    interval = max(spread / (20 if rate < 1 else 200), 1e-4 / max(noise, 1))
    return from_gaussian_mechanism(
        noise, value_discretization_interval=interval, sampling_prob=rate, use_connect_dots=True
    )


def _event(noise: float, rate: float) -> Any:
    import dp_accounting as dp

    return dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences dp-accounting's warnings about skipped orders, which can only raise epsilon.

    It also keeps that library from giving the root logger a handler.
    """
    logger, placeholder = logging.getLogger("absl"), logging.NullHandler()
    was_disabled, logger.disabled = logger.disabled, True
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logger.disabled = was_disabled
        logging.root.removeHandler(placeholder)
