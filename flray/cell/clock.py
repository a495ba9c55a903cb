"""Simulated time: how long each client takes, and what the clock in a run's state has counted."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flray.attacks.base import Attack
from flray.attacks.threat import roles_of, seat_of
from flray.cell.cohort import Cohort, Population
from flray.cell.setup import Setup
from flray.config.schema import Config
from flray.errors import InputError
from flray.randomness import stream
from flray.state.base import State
from flray.state.memory import next_memory
from flray.tasks.scores import SIMULATED_SECONDS, STALENESS

SLOWEST, FASTEST = 1e-38, 3e38


def speeds_of(config: Config) -> np.ndarray:
    """They depend on the seed and `clients` alone, so all cells of a seed meet the same ones."""
    count, speed = config.clients.count, config.clients.speed
    if not speed:
        return np.ones(count)
    speeds = np.asarray(speed.draw(count, stream(config.seed, "speeds")), np.float64)
    if speeds.shape != (count,) or not ((speeds > SLOWEST) & (speeds < FASTEST)).all():
        raise InputError(f"{speed.title}.draw must give {count} finite speeds above zero.")
    return speeds


class Clock:
    """A client takes its local steps over its speed. Sending and the server's step take no time."""

    def __init__(self, setup: Setup) -> None:
        self.config, self._sizes = setup.config, setup.split.sizes

    @cached_property
    def steps(self) -> np.ndarray:
        return np.array([self.config.training.step_count(n) for n in self._sizes.tolist()], float)

    @cached_property
    def seconds(self) -> np.ndarray:
        """What each client takes while it is honest."""
        return self.steps / speeds_of(self.config)

    def incompatibility(self) -> InputError | None:
        deadline, fastest = self.config.server.deadline, self.seconds.min()
        if deadline and fastest > deadline:
            return InputError(
                f"no client meets a deadline of {deadline:g} simulated seconds: the fastest takes "
                f"{fastest:.3g}, and the median one {np.median(self.seconds):.3g}. Raise it.",
                "server.deadline",
            )
        return None


@dataclass
class RoundTiming:
    """The clients' timing in the round of `state`, in which attackers may keep their own."""

    clock: Clock
    population: Population
    state: State

    def seconds(self, client: int) -> float:
        attack = self._attack_of(client)
        if speed := attack and (self.clock.config.attack.speed or attack.speed):
            return float(self.clock.steps[client] / speed)
        return float(self.clock.seconds[client])

    def holds_back(self, client: int) -> bool:
        attack = self._attack_of(client)
        period = attack and (self.clock.config.attack.hold_back or attack.hold_back)
        return bool(period and self.state.round % period)

    def wait_for(self, cohort: Cohort) -> tuple[Cohort, float]:
        """The cohort without those that miss the deadline, and how long the server has waited."""
        config = self.clock.config
        seconds = {client: self.seconds(client) for client in cohort.sampled}
        waited = max(seconds.values(), default=0.0)
        if config.central_privacy:  # the length of a round must not tell who was sampled
            waited = max(waited, float(self.clock.seconds.max()))
        if not (deadline := config.server.deadline):
            return cohort, waited
        late = frozenset(client for client in cohort.present if seconds[client] > deadline)
        present = [client for client in cohort.present if client not in late]
        return cohort._replace(present=present, late=late), min(waited, deadline)

    def _attack_of(self, client: int) -> Attack | None:
        rank = self.population.ranks.get(client)
        return None if rank is None else self._active[seat_of(self.clock.config.attack, rank)[0]]

    @cached_property
    def _active(self) -> list[Attack | None]:
        """Each role's attack, or None while its attackers are honest."""
        config, round = self.clock.config, self.state.round
        parts = [role.attack for role in roles_of(config.attack)]
        if not any(each.speed or each.hold_back for each in (config.attack, *parts)):
            return [None for _ in parts]
        with next_memory(config.attack, self.state.attack):
            return [p if config.attacks_in(round) and p.is_active(round) else None for p in parts]


def now(state: State) -> float:
    return state.clock.get("seconds", 0.0)


def advanced(state: State, to: float, ages: Collection[int]) -> State:
    """The state at a later time, by which updates of these ages have arrived."""
    updates, total = state.clock.get("updates", 0), state.clock.get("ages", 0)
    clock = {"seconds": to, "updates": updates + len(ages), "ages": total + sum(ages)}
    return replace(state, clock=clock)


def readings(state: State) -> dict[str, float]:
    """The time, and the mean age of all updates so far."""
    mean_age = state.clock.get("ages", 0) / (state.clock.get("updates") or 1)
    return {SIMULATED_SECONDS.name: now(state), STALENESS.name: mean_age}
