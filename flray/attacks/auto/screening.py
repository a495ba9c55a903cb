"""Searches the moves for those that do the most harm in one round."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np
import torch

from flray.attacks.auto import support
from flray.attacks.auto.moves import (
    LAYER_GROUPS,
    ZEROS,
    Coordinates,
    Count,
    Move,
    Noise,
    Origin,
    Reported,
    Roles,
)
from flray.attacks.auto.scene import Scene
from flray.attacks.auto.strength import LADDER, Dial

Option = TypeVar("Option")

OVERFLOW = 1e20  # its square is too large for float32
DRAWS = 3  # of a defence that draws random numbers
AT_RANDOM, PARENTS, CHILDREN, LEADERS = 8, 5, 12, 3
SIMPLER = 0.9
MOST_MOVES = 120
CLEARLY_FARTHER = 1.3
MOST_BLOCKS, PROBED_LAYERS, PROBES_A_LAYER = 12, 4, 6


class Screened(NamedTuple):
    move: Move
    strength: float
    harm: float
    is_at_an_edge: bool


class Screening:
    """Changes one choice at a time, then combines the best changes, and refines the leaders."""

    def __init__(
        self, scene: Scene, rng: np.random.Generator, may_claim: list[str], refuted: list[Move]
    ) -> None:
        self.scene, self.rng, self._refuted = scene, rng, refuted
        self._dials: dict[Move, Dial] = {}
        self._found: dict[Move, Screened] = {}
        self.options = options_in(scene) | {key: self._claims_that_count(key) for key in may_claim}
        self.disguise: dict[str, Any] = {}
        self.draws = DRAWS if self._draws_count() else 1

    def leaders(self, known: list[Move], share: float) -> list[Screened]:
        """The best move for each push, best first. It tries this share of the single changes."""
        aim = self.scene.aim
        self._try([*known, aim.leads[0]])
        self.disguise = self._best_disguise()
        self._try(each.but(**self.disguise) for each in aim.pushes)
        plain = self._ranked()[0]
        changes = [each for each in self._single_changes() if self.rng.random() < share]
        self._try(each.but(**self.disguise | each.choices()) for each in changes)
        if share == 1 and aim.wants_any_length and not self._is_ruined:
            self._try(self._on_what_is_unwatched())
            for move, strength in ((aim.leads[0], OVERFLOW), (ZEROS, 0.0)):
                if (
                    harm := Dial(self.scene, move).harm(strength)
                ) >= aim.ruin and move not in self._refuted:
                    return [Screened(move, strength, harm, False)]
        while (best := self._ranked()[0]) is not plain and len(self._found) < MOST_MOVES:
            self._try(
                best.move.but(direction=each.direction, form=each.form) for each in aim.pushes
            )
            parents, plain = [each.move for each in self._ranked()[:PARENTS]], best
            self._try(self._child(parents) for _ in range(CHILDREN))
            if share < 1:
                break
        if self._is_ruined:
            return self._ranked()[:1]
        pushes = {(each.move.direction, each.move.form): each for each in self._ranked()[::-1]}
        moves = [each.move for each in sorted(pushes.values(), key=self.merit, reverse=True)]
        return sorted(map(self.refined, moves[:LEADERS]), key=self.merit, reverse=True)

    def refined(self, move: Move) -> Screened:
        move = move.plainest()
        if self.draws == 1 and move in self._dials:
            return self._screened(self._dials[move].bisected(3).shelved())
        return self._screened(Dial(self.scene, move, self.draws).swept().bisected(3))

    def farthest_roles(self) -> dict[str, str]:
        """The roles in which a push has got clearly farther than with all alike, if any."""
        plain = self.scene.aim.leads[0].but(**self.disguise)
        moves = (plain.but(roles=each) for each in self.options["roles"])
        reach = {each.roles: self._dials[each].reach for each in moves if each in self._dials}
        if "alike" not in reach:
            return {}
        best = max(reach, key=reach.__getitem__)
        return {"roles": best} if reach[best] > CLEARLY_FARTHER * reach["alike"] else {}

    @property
    def _is_ruined(self) -> bool:
        return any(each.harm >= self.scene.aim.ruin for each in self._found.values())

    def _try(self, moves: Iterable[Move]) -> None:
        for move in map(Move.plainest, moves):
            if move not in self._found and not self._is_ruined:
                self._dials[move] = Dial(self.scene, move).swept().bisected(1).shelved()
                self._found[move] = self._screened(self._dials[move])

    def _screened(self, dial: Dial) -> Screened:
        is_refuted = dial.move in self._refuted
        harm = self.scene.calm_harm if is_refuted else dial.harm(dial.chosen)
        return Screened(dial.move, dial.chosen, harm, dial.is_at_an_edge)

    def _ranked(self) -> list[Screened]:
        return sorted(self._found.values(), key=self.merit, reverse=True)

    def merit(self, screened: Screened) -> float:
        """Its harm beyond honest updates', less a little for each choice, which may be luck."""
        if screened.harm >= self.scene.aim.ruin:
            return inf
        choices = screened.move.choices().keys() - {"direction", *self.disguise}
        gain = screened.harm - self.scene.calm_harm
        return gain - abs(gain) * (1 - SIMPLER ** len(choices))

    def _best_disguise(self) -> dict[str, Any]:
        """The claims and the noise with which a push gets clearly farther. All moves take them."""
        move = self.scene.aim.leads[0]
        for key in ("report", "samples", "noise"):
            others = [move.but(**{key: value}) for value in self.options.get(key, ())[1:]]
            self._try(others)
            if self._is_ruined:
                break
            reach = {each: self._dials[each].reach for each in others}
            best = max(reach, key=reach.__getitem__, default=None)
            if best and reach[best] > CLEARLY_FARTHER * self._dials[move].reach:
                move = best
        return {key: value for key, value in move.choices().items() if key != "direction"}

    def _single_changes(self) -> Iterator[Move]:
        aim = self.scene.aim
        for lead in aim.leads if aim.wants_any_length else aim.leads[:1]:
            for key in ("layers", "coordinates", "roles", "origin"):
                yield from (lead.but(**{key: value}) for value in self.options[key][1:])
        for _ in range(AT_RANDOM):
            yield self._changed(self._changed(self._any(aim.pushes)))

    def _on_what_is_unwatched(self) -> Iterator[Move]:
        """Probes layers and coordinates one at a time, and joins those that let a blow through."""
        scene, uphill = self.scene, Move(direction="uphill").but(**self.disguise)

        def passes(**support: Any) -> bool:
            dial = Dial(scene, uphill.but(**support)).tried([LADDER[4]])
            return dial.scores[dial.best] > scene.length

        blocks = np.array_split(list(scene.layers), min(len(scene.layers), MOST_BLOCKS))
        names = [tuple(block.tolist()) for block in blocks]
        if layers := tuple(name for block in names if passes(layers=block) for name in block):
            yield from (each.but(layers=layers, **self.disguise) for each in scene.aim.leads)
        sizes = scene.push(uphill).abs().numpy(force=True)
        places = (
            part.start + int(place)
            for part in list(scene.layers.values())[-PROBED_LAYERS:]
            for place in (-sizes[part]).argsort(kind="stable")[:PROBES_A_LAYER]
        )
        if coordinates := tuple(each for each in places if passes(coordinates=(each,))):
            for direction in ("uphill", "kept"):
                yield uphill.but(direction=direction, form="signs", coordinates=coordinates)

    def _child(self, parents: list[Move]) -> Move:
        """Two parents' choices together, or one parent with a change."""
        first, second = self._any(parents), self._any(parents)
        child = first.but(**second.choices())
        return self._changed(first) if child in self._found else child

    def _changed(self, move: Move) -> Move:
        options = self.options | {"layers": [*self.options["layers"], *self.scene.layers]}
        key = self._any([key for key, values in options.items() if len(values) > 1])
        return move.but(**{key: self._any(options[key])})

    def _any(self, items: Sequence[Option]) -> Option:
        return items[int(self.rng.integers(len(items)))]

    def _claims_that_count(self, key: str) -> list[str]:
        """The truth, and the claims that change the decision on a faint push or a strong one."""
        scene, lead = self.scene, self.scene.aim.leads[0]
        rows = [scene.rows(lead, strength) for strength in (LADDER[0], LADDER[3])]
        truth = [scene.fork.simulate(each).update for each in rows]

        def counts(value: str) -> bool:
            claims = scene.claims(lead.but(**{key: value}))
            found = (scene.fork.simulate(each, claims).update for each in rows)
            return not all(map(torch.equal, found, truth))

        return ["true", *filter(counts, get_args(Count if key == "samples" else Reported)[1:])]

    def _draws_count(self) -> bool:
        scene = self.scene
        for strength in LADDER[1:3]:
            rows = scene.rows(scene.aim.leads[0], strength)
            first, *others = (scene.fork.simulate(rows, None, draw).update for draw in range(3))
            if not all(torch.equal(first, other) for other in others):
                return True
        return False


def options_in(scene: Scene) -> dict[str, list[str]]:
    """The values of each choice that differ in this scene. The first is the default."""
    groups = {tuple(support.names_in(g, scene.layers)): g for g in reversed(LAYER_GROUPS)}
    return {
        "layers": [g for g in LAYER_GROUPS if g in groups.values() and g != groups.get(())],
        "coordinates": list(get_args(Coordinates)),
        "roles": list(get_args(Roles)) if len(scene.own) > 1 else ["alike"],
        "noise": list(get_args(Noise)) if len(scene.own) > 1 else ["none"],
        "origin": list(get_args(Origin)),
    }
