"""One round as the attackers see it, real or imagined, and the updates that a move stands for."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.attacks.auto import roles, support
from flray.attacks.auto.aims import Aim
from flray.attacks.auto.moves import Move
from flray.attacks.foresight import MOST_SAMPLES_CLAIMED, Claim, ServerFork
from flray.attacks.tools import mean, spread, unit
from flray.defenses.context import Report

DRIFT_KEPT = 0.7
ROP_HISTORY = 0.9
FAR = 1e3  # how far a claimed report lies beyond the honest ones
NOTICED = 0.9  # of the attackers' chance of being asked


@dataclass(frozen=True)
class Scene:
    fork: ServerFork
    own: Tensor
    """What the attackers would send if they were honest."""
    aim: Aim
    layers: dict[str, slice]
    round: int
    seed: int
    """The same for the whole run."""
    first_model: Tensor
    last_step: Tensor
    """The change of the model in the round before, as an update."""
    drift: Tensor
    """A running mean of the attackers' pushes."""
    server_lr: float
    _pushes: dict[Hashable, Tensor] = field(default_factory=dict, init=False)
    _latest: dict[Hashable, ServerFork] = field(default_factory=dict, init=False)
    _headings: dict[str, Tensor] = field(default_factory=dict, init=False)

    @cached_property
    def honest(self) -> Tensor:
        return self.fork.others if len(self.fork.others) else self.own

    @cached_property
    def mean(self) -> Tensor:
        return mean(self.honest)

    @cached_property
    def length(self) -> float:
        """The honest updates' mean length, which is the unit of a strength."""
        return float(kernels.norms(self.honest).mean())

    @cached_property
    def model(self) -> Tensor:
        return self.fork.model

    @cached_property
    def calm_model(self) -> Tensor:
        """The next model if the attackers behave."""
        return self.fork.step(self.own).model

    @cached_property
    def calm_harm(self) -> float:
        return self.aim.harm(self.calm_model)

    def after(self, move: Move, strength: float, draw: int = 0) -> ServerFork:
        """The latest is kept, since a round asks several times about the move that it plays."""
        if (key := (move, strength, draw)) not in self._latest:
            self._latest.clear()
            rows = self.rows(move, strength)
            self._latest[key] = self.fork.step(rows, None, self.claims(move), draw)
        return self._latest[key]

    def is_noticed(self, move: Move, strength: float) -> bool:
        """Whether the server would then ask the attackers less often than if they behaved."""
        return (self.after(move, strength).standing or 0) < NOTICED * self._calm_standing

    @cached_property
    def _calm_standing(self) -> float:
        return self.fork.step(self.own).standing or 0

    def rows(self, move: Move, strength: float) -> Tensor:
        """A row for each attacker, or one vector for all."""
        cast, origin = (
            roles.Cast(len(self.own), len(self.honest), self.round, self._noise),
            self.origin(move),
        )
        if move.roles == "rescale":
            trained = self.model + self.mean
            return self.mean + roles.rescaled(trained, self.layers, cast.attackers, strength)
        rows = origin + roles.dealt(move.roles, self.push(move) * (strength * self.length), cast)
        if move.noise == "none":
            return rows
        size = roles.FAINT if move.noise == "faint" else roles.LOUD * strength
        return rows + roles.noises(cast, size * self.length)

    def drift_after(self, move: Move) -> Tensor:
        return self.drift.lerp(self.push(move), 1 - DRIFT_KEPT)

    def claims(self, move: Move) -> list[Claim] | None:
        if move.samples == move.report == "true" or not (reports := self.fork.reports):
            return None
        most = max(report.samples for report in reports)
        counts = {"one": 1, "tenfold": min(10 * most, MOST_SAMPLES_CLAIMED), "huge": 10**9}
        claim = Claim(counts.get(move.samples), *_reported(move.report, reports))
        return [claim] * len(self.own)

    def push(self, move: Move) -> Tensor:
        """Its direction on its support, at length 1."""
        key = (move.direction, move.form, move.layers, move.coordinates)
        if key not in self._pushes:
            vector = self._heading(move.direction)
            if move.form != "plain":
                vector = vector.sign() * (self._spread if move.form == "spread" else 1)
            if move.layers != "all":
                vector = support.on_layers(vector, self.layers, move.layers)
            if move.coordinates != "all":
                rng = np.random.default_rng([self.seed, 0])
                vector = support.on_coordinates(vector, move.coordinates, self.mean, rng)
            self._pushes[key] = unit(vector)
        return self._pushes[key]

    def origin(self, move: Move) -> Tensor:
        match move.origin:
            case "mean":
                return self.mean
            case "median":
                return self._median
            case "own":
                return self.own
            case "copy":
                return self.honest[int(kernels.dots(self.honest, self.push(move)).argmax())]
            case "reordered":
                return self._reordered(self.push(move))
            case "last":
                return self.last_step
        return torch.zeros_like(self.mean)

    def _heading(self, name: str) -> Tensor:
        if name not in self._headings:
            self._headings[name] = self._new_heading(name).nan_to_num()
        return self._headings[name]

    def _new_heading(self, name: str) -> Tensor:
        match name:
            case "against":
                return -self.mean
            case "along":
                return self.mean
            case "shrink":
                return -self.model
            case "grow":
                return self.model
            case "rewind":
                return -self.last_step
            case "back":
                return self.first_model - self.model
            case "up":
                return torch.ones_like(self.mean)
            case "sideways":
                return _across(self._heading("up"), self.mean.lerp(self.last_step, ROP_HISTORY))
            case "kept":
                return self._signs(np.random.default_rng([self.seed, 1]))
            case "across":
                return _across(self._heading("uphill"), self.last_step)
            case "both":
                return unit(self._heading("uphill")) - unit(self.mean)
            case "lasting":
                return unit(self._heading("uphill")) + unit(self.drift)
            case "aslant":
                return unit(self.mean) + unit(_across(self._heading("one_answer"), self.mean))
        return self.aim.direction(name, self.model + self.server_lr * self.mean, self.round)

    @cached_property
    def _spread(self) -> Tensor:
        return spread(self.honest, self.mean)

    @cached_property
    def _median(self) -> Tensor:
        return ranks.median(self.honest)

    @cached_property
    def _usual_values(self) -> list[np.ndarray]:
        """Each layer's, in rising order."""
        rows = self.honest.numpy(force=True)
        ordered = (torch.from_numpy(np.sort(rows[:, part])) for part in self.layers.values())
        return [ranks.median(each).numpy() for each in ordered]

    def _reordered(self, push: Tensor) -> Tensor:
        """An update with the usual values, which are greatest where the push is."""
        wanted, placed = push.numpy(force=True), np.empty(len(push), np.float32)
        for part, values in zip(self.layers.values(), self._usual_values, strict=True):
            placed[part][wanted[part].argsort(kind="stable")] = values
        return torch.from_numpy(placed).to(push)

    def _noise(self, number: int) -> Tensor:
        """A vector of length 1 that is new in each round."""
        if (name := f"noise {number}") not in self._headings:
            rng = np.random.default_rng([self.seed, 2, self.round, number])
            self._headings[name] = self._signs(rng) / len(self.mean) ** 0.5
        return self._headings[name]

    def _signs(self, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(2 * rng.integers(2, size=len(self.mean), dtype=np.int8) - 1).to(
            self.mean
        )


def _across(vector: Tensor, other: Tensor) -> Tensor:
    """The part of `vector` at a right angle to `other`."""
    other = unit(other)
    return vector - float(kernels.dots(vector[None], other)) * other


def _reported(place: str, reports: list[Report]) -> tuple[float | None, float | None]:
    """A cosine and a norm. The model turns more as an update grows, so they go together."""
    turns, norms = (
        sorted(1 - each.cosine for each in reports),
        sorted(each.norm for each in reports),
    )
    quarter = len(reports) // 4
    found = {
        "median": (median(turns), median(norms)),
        "low": (turns[quarter], norms[quarter]),
        "least": (turns[0] / FAR**2, norms[0] / FAR),
        "most": (turns[-1], norms[-1]),
    }
    if place not in found:
        return None, None
    turn, norm = found[place]
    return min(max(1 - turn, -1.0), 1.0), norm
