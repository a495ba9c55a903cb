"""Keeps a plan working in the rounds between two searches."""

from dataclasses import replace

import numpy as np

from flray.attacks.auto.lookahead import Plan
from flray.attacks.auto.moves import Move, Origin
from flray.attacks.auto.scene import Scene
from flray.attacks.auto.screening import OVERFLOW, options_in
from flray.attacks.auto.strength import DOUBLINGS, FAINTEST, LADDER, Dial

OTHER_ORIGINS: tuple[Origin, ...] = ("own", "mean", "own", "copy", "last", "median")


def refitted(scene: Scene, plan: Plan, draws: int) -> Plan:
    """Follows the defence's edge. If nothing gets through, the push tries another origin."""
    dial = Dial(scene, plan.move, draws).around(plan.strength)
    origin = OTHER_ORIGINS[scene.round % len(OTHER_ORIGINS)]
    moved = plan.move.but(origin=origin).plainest()
    if dial.is_shut_out and moved != plan.move and plan.move.origin != "reordered":
        other = Dial(scene, moved, draws).tried([LADDER[0], *DOUBLINGS])
        if other.farthest > dial.farthest + FAINTEST * scene.length:
            dial = other.bisected(1)
    return replace(plan, move=dial.move, strength=dial.chosen, is_at_an_edge=dial.is_at_an_edge)


def strike(scene: Scene, rng: np.random.Generator, plan: Plan, enough: float) -> Plan | None:
    """A hole may be open in some rounds only, so two blunt moves are tried between the searches."""
    if not scene.aim.wants_any_length:
        return None
    leads, options = scene.aim.leads, options_in(scene)
    key = list(options)[rng.integers(len(options))]
    disguise = {key: getattr(plan.move, key) for key in ("samples", "report", "noise", "discreet")}
    changed = disguise | {key: options[key][rng.integers(len(options[key]))]}
    for move in (
        leads[0].but(**disguise),
        leads[rng.integers(len(leads))].but(**changed).plainest(),
    ):
        dial = Dial(scene, move).tried(LADDER[3::2])
        if dial.scores[dial.best] > scene.length and dial.harm(dial.best) >= enough:
            return Plan(move, dial.best)
    return None


def slow_reach(scene: Scene) -> float:
    """How far the slow pushes get, in honest lengths. That can grow as the model converges."""
    dials = (Dial(scene, move).tried([LADDER[0], *DOUBLINGS]) for move in scene.aim.slow)
    return max((dial.reach for dial in dials), default=0.0) / scene.length


def past_repair(scene: Scene, move: Move, strength: float) -> float:
    """A strength at which a ruinous move makes the model diverge, or else the one given."""
    if strength and scene.aim.ruin <= (dial := Dial(scene, move)).harm(strength) < scene.aim.most:
        stronger = (each for each in (LADDER[-1], OVERFLOW**0.5, OVERFLOW) if each > strength)
        return next((each for each in stronger if dial.harm(each) >= scene.aim.most), strength)
    return strength
