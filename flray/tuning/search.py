"""One search with Optuna. The same scores give the same trials, so a rerun replays it."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from flray.config.tuning import Range, TunedValues
from flray.errors import InputError

LEAST_SPREAD = 3


def check_installed() -> None:
    if not find_spec("optuna"):
        raise InputError(
            "`tune` needs Optuna. Install it with: pip install optuna (flray's `tuning` extra)."
        )


class ParameterSearch:
    """Half of the trials are spread evenly from end to end; TPE proposes the rest one by one."""

    def __init__(self, ranges: Sequence[Range], trials: int) -> None:
        import optuna

        self._ranges, self._trials = {each.key: each for each in ranges}, trials
        self._spread = min(max(trials // 2, LEAST_SPREAD), trials)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=self._spread)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        self._space: dict = dict.fromkeys(
            self._ranges, optuna.distributions.FloatDistribution(0, 1)
        )
        rng, even = np.random.default_rng(0), np.linspace(0, 1, self._spread)
        for shares in zip(*(rng.permutation(even).tolist() for _ in ranges), strict=True):
            self._study.enqueue_trial(dict(zip(self._ranges, shares, strict=True)))
        self._open: list[optuna.Trial] = []
        self._scored: list[tuple[float, dict[str, float]]] = []

    @property
    def is_over(self) -> bool:
        return len(self._scored) == self._trials

    def ask(self) -> list[TunedValues]:
        """The values of the next trials, which can run side by side."""
        self._open = [
            self._study.ask(self._space) for _ in range(1 if self._scored else self._spread)
        ]
        return [self._choice(trial.params) for trial in self._open]

    def tell(self, scores: Sequence[float]) -> None:
        for trial, score in zip(self._open, scores, strict=True):
            self._study.tell(trial, score)
            self._scored.append((score, trial.params))

    def best(self) -> TunedValues:
        """The best values. A tie goes to those nearest the middle of their ranges."""

        def merit(scored: tuple[float, dict[str, float]]) -> tuple[float, float]:
            return scored[0], -sum((share - 0.5) ** 2 for share in scored[1].values())

        return self._choice(max(self._scored, key=merit)[1])

    def _choice(self, shares: dict[str, float]) -> TunedValues:
        return {each: each.at(shares[key]) for key, each in self._ranges.items()}
